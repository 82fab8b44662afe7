"""Runs sluice and llama-server in turns on the same weights and threads.

Prints Markdown tables of medians, with the range in brackets, and writes every sample as JSON.
llama-server is tried in several settings, and its best in each workload is the one compared.
At 16 bits sluice reads safetensors; quantized, both read one GGUF file that llama-quantize made.
"""

import argparse
import dataclasses
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import checkpoints
import perplexity
import work
from checkpoints import Checkpoint
from gguf_export import PLAIN_LLAMAS, Exporter
from results import MB, Limits, ShapeResult, WorkloadResult, markdown
from servers import WORKLOADS, Workload, peer_command, running, sluice_command

BUILD = Path(__file__).resolve().parent.parent / "build"
QUANTIZED = ["Q4_0", "Q4_K_M", "Q8_0"]
# For each choice of --weights, llama-server's settings: a file's type, and flash attention.
SETTINGS_FOR = {
    "16-bit": ["bf16:on", "bf16:off", "f16:on", "f16:off"],
    **{kind: [f"{kind}:on", f"{kind}:off"] for kind in QUANTIZED},
}
PEER_SETTINGS = [setting for settings in SETTINGS_FOR.values() for setting in settings]
MEMORY_ALLOWANCE = 150 * MB


def peer_choice(text: str) -> tuple[str, str]:
    workload, _, setting = text.rpartition("=")
    if setting not in PEER_SETTINGS or workload not in ["", *WORKLOADS]:
        raise argparse.ArgumentTypeError(f"{text} is not like f16:on or prefill=bf16:off")
    return workload, setting


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("llama_server", type=Path, help="a llama-server binary compiled for this CPU")
    add("--sluice", type=Path, default=BUILD / "sluice")
    named = ", ".join([*checkpoints.REAL_MODELS, *checkpoints.RANDOM_MODELS])
    add("--shapes", nargs="+", default=PLAIN_LLAMAS, help=f"folders, hub ids, or any of {named}")
    add(
        "--converter",
        type=shlex.split,
        default=[],
        help="how to run llama.cpp's convert_hf_to_gguf.py, for all but the default shapes",
    )
    add("--weights", nargs="+", choices=list(SETTINGS_FOR), default=list(SETTINGS_FOR))
    add("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add(
        "--peer",
        nargs="+",
        type=peer_choice,
        default=[],
        metavar="[WORKLOAD=]TYPE:FLASH",
        help=f"the settings to try, of {', '.join(PEER_SETTINGS)} (default: all)",
    )
    add("--peer-args", type=shlex.split, default=[], help="more flags for llama-server")
    add("--text", type=Path, help="also compare perplexity on it, for quantized real models")
    add("--chunks", type=int, default=40, help="of 512 tokens of that text")
    add("--work-dir", type=Path, default=BUILD / "bench", help="11 GB for the default shapes")
    add("--json", type=Path, help="default: results.json in the work folder")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for shape in arguments.shapes:
        if shape not in PLAIN_LLAMAS and not arguments.converter:
            parser.error(f"{shape} needs --converter")
        if "/" not in shape and shape not in named.split(", ") and not Path(shape).is_dir():
            parser.error(f"{shape} is not a folder, a hub id or one of {named}")
    for binary in (arguments.llama_server, arguments.sluice):
        if not binary.is_file():
            parser.error(f"{binary} is not a file")
    arguments.llama_server = arguments.llama_server.absolute()
    arguments.sluice = arguments.sluice.absolute()
    arguments.llama_quantize = arguments.llama_server.with_name("llama-quantize")
    arguments.llama_perplexity = arguments.llama_server.with_name("llama-perplexity")
    if set(arguments.weights) & set(QUANTIZED) and not arguments.llama_quantize.is_file():
        parser.error(f"{arguments.llama_quantize} is missing; build it, or give --weights 16-bit")
    if arguments.text and not arguments.llama_perplexity.is_file():
        parser.error(f"{arguments.llama_perplexity} is missing, and --text needs it")
    return arguments


class Comparison:
    """Of one shape and type. Every sample comes from a fresh process, and one runs at a time."""

    def __init__(self, checkpoint: Checkpoint, weights: str, arguments: argparse.Namespace) -> None:
        self.checkpoint = checkpoint
        self.arguments = arguments
        self.weights = weights
        title, self.model, self.weight_bytes = (
            checkpoint.name,
            checkpoint.source,
            checkpoint.weight_bytes,
        )
        if weights in QUANTIZED:
            file = self.gguf(weights)
            title, self.model, self.weight_bytes = (
                f"{title} {weights}",
                str(file),
                file.stat().st_size,
            )
        self.sluice = sluice_command(arguments.sluice, self.model, arguments.threads)
        self.needs = work.Model(self.gguf(self.settings(arguments.workloads[0])[0]))
        self.result = ShapeResult(
            title, {name: self.empty_result(name) for name in arguments.workloads}
        )
        self.ggufs = {
            setting: self.gguf(setting)
            for result in self.result.workloads.values()
            for setting in result.peer
        }

    def gguf(self, setting: str) -> Path:
        arguments = self.arguments
        exporter = Exporter(arguments.work_dir, arguments.converter, arguments.llama_quantize)
        return exporter.file(self.checkpoint, setting.split(":")[0])

    def settings(self, workload: str) -> list[str]:
        settings = SETTINGS_FOR[self.weights]
        chosen = [s for only, s in self.arguments.peer if only in ("", workload) and s in settings]
        return chosen or settings

    def empty_result(self, name: str) -> WorkloadResult:
        workload = WORKLOADS[name]
        kv_in_use = self.needs.kv_bytes * workload.streams * workload.context
        return WorkloadResult(
            workload.title,
            memory_budget=self.weight_bytes + kv_in_use + MEMORY_ALLOWANCE,
            per_token=self.needs.work(workload),
            peer={setting: [] for setting in self.settings(name)},
        )

    def run_sluice(self, workload: Workload, result: WorkloadResult, seed: int) -> None:
        with running(self.sluice) as server:
            result.sluice.append(server.measure(self.arguments.sluice, workload, seed))
            result.peak_resident = max(result.peak_resident, server.peak_resident_bytes())
        self.log(workload, "sluice", result.sluice[-1])

    def run_peer(self, workload: Workload, result: WorkloadResult, seed: int) -> None:
        arguments = self.arguments
        for setting, samples in result.peer.items():
            gguf, flash = self.ggufs[setting], setting.split(":")[1]
            command = peer_command(arguments.llama_server, gguf, flash, arguments.threads, workload)
            with running(command + arguments.peer_args) as server:
                samples.append(server.measure(arguments.sluice, workload, seed))
            self.log(workload, f"llama-server {setting}", samples[-1])

    def run_round(self, index: int) -> None:
        # Going first in turns cancels any drift in the machine's speed.
        order = [self.run_sluice, self.run_peer][:: -1 if index % 2 else 1]
        for name, result in self.result.workloads.items():
            for run in order:
                run(WORKLOADS[name], result, index)
        with running(self.sluice) as server:
            seconds = server.seconds_to_first_answer(self.model)
        self.result.first_answer_s.append(seconds)

    def score_text(self) -> None:
        arguments = self.arguments
        task = (Path(self.model), arguments.text, arguments.chunks, arguments.threads)
        self.result.perplexities = (
            perplexity.of_sluice(arguments.sluice, *task),
            perplexity.of_peer(arguments.llama_perplexity, *task),
        )

    def log(self, workload: Workload, who: str, speed: float) -> None:
        print(f"{self.result.name}, {workload.title}: {who} {speed:.1f} tok/s", file=sys.stderr)


def version_of(binary: Path) -> str:
    output = subprocess.check_output([binary, "--version"], stderr=subprocess.STDOUT, text=True)
    return next((line for line in output.splitlines() if "version" in line), output.strip())


def measure_limits(arguments: argparse.Namespace) -> Limits:
    flags = f"--bench --json --device cpu --threads {arguments.threads}".split()
    # They come with the timings of any kernel, and this is the quickest.
    report = subprocess.check_output([arguments.sluice, "selftest", "rotations", *flags])
    return Limits(**json.loads(report)["limits"])


def describe_setup(arguments: argparse.Namespace) -> dict[str, str | int]:
    processors = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": processors[0] if processors else os.uname().machine,
        "threads": arguments.threads,
        "rounds": arguments.rounds,
        "sluice": version_of(arguments.sluice),
        "llama_server": version_of(arguments.llama_server),
        "peer_args": shlex.join(arguments.peer_args),
    }


def main() -> None:
    arguments = parse_arguments()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    setup = describe_setup(arguments)
    limits = measure_limits(arguments)
    shapes = []
    for name, weights in itertools.product(arguments.shapes, arguments.weights):
        comparison = Comparison(checkpoints.prepare(name, arguments.work_dir), weights, arguments)
        os.sync()  # or writing back new files would compete with the first round
        for index in range(arguments.rounds):
            comparison.run_round(index)
        if arguments.text and weights in QUANTIZED and name not in checkpoints.RANDOM_MODELS:
            comparison.score_text()
        shapes.append(comparison.result)

    record = {
        "version": 1,
        **setup,
        "limits": dataclasses.asdict(limits),
        "shapes": [dataclasses.asdict(shape) for shape in shapes],
    }
    path = arguments.json or arguments.work_dir / "results.json"
    path.write_text(json.dumps(record, indent=2) + "\n")
    print("; ".join(f"{key}: {value}" for key, value in setup.items() if value), end="\n\n")
    print(markdown(shapes, limits), end="")


if __name__ == "__main__":
    main()
