"""Runs sluice and llama-server in turns on the same weights and threads.

Prints Markdown tables of medians, with the range in brackets, and writes every sample as JSON and
the ratios as SVG. The first round tries a peer in several settings, and the others use its best.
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

import arrivals
import chart
import checkpoints
import perplexity
import work
from checkpoints import Checkpoint
from gguf_export import PLAIN_LLAMAS, Exporter
from results import MB, Limits, Samples, ShapeResult, WorkloadResult, best_setting, markdown
from servers import WORKLOADS, Peer, Workload, running, sluice_command

BUILD = Path(__file__).resolve().parent.parent / "build"
QUANTIZED = ["Q4_0", "Q4_K_M", "Q8_0"]
# For each choice of --weights, llama-server's settings: a file's type, and flash attention.
SETTINGS_FOR = {
    "16-bit": ["bf16:on", "bf16:off", "f16:on", "f16:off"],
    **{kind: [f"{kind}:on", f"{kind}:off"] for kind in QUANTIZED},
}
PEER_SETTINGS = [setting for settings in SETTINGS_FOR.values() for setting in settings]
MEMORY_ALLOWANCE = 150 * MB
ALL_WORKLOADS = [*WORKLOADS, "trace"]
IK_WORKLOADS = ["decode", "prefill"]
GOALS_16_BIT = {"prefill": 1.2, "streams": 2.5, "long": 1.2, "trace": 2}
GOALS_QUANTIZED = {**GOALS_16_BIT, "decode": 1.15, "prefill": 1.5}


def peer_choice(text: str) -> tuple[str, str]:
    workload, _, setting = text.rpartition("=")
    if setting not in PEER_SETTINGS or workload not in ["", *ALL_WORKLOADS]:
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
    add("--workloads", nargs="+", choices=ALL_WORKLOADS, default=["decode", "prefill", "streams"])
    add("--trace", type=Path, help="an Azure CSV, for the workload of that name")
    add("--trace-requests", type=int, default=40, help="how many of its first to replay")
    add("--trace-divisor", type=int, default=8, help="of its prompts' and replies' lengths")
    add("--ik-server", type=Path, help="ik_llama.cpp's llama-server, for decode and prefill")
    add("--ik-args", type=shlex.split, default=["-rtr"], help="its flags (default: -rtr)")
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
    add("--svg", type=Path, help="default: results.svg in the work folder")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.trace_requests, arguments.trace_divisor) < 1:
        parser.error("--rounds, --trace-requests and --trace-divisor must be at least 1")
    if ("trace" in arguments.workloads) != bool(arguments.trace):
        parser.error("--trace FILE and --workloads trace go together")
    for shape in arguments.shapes:
        if shape not in PLAIN_LLAMAS and not arguments.converter:
            parser.error(f"{shape} needs --converter")
        if "/" not in shape and shape not in named.split(", ") and not Path(shape).is_dir():
            parser.error(f"{shape} is not a folder, a hub id or one of {named}")
    for path in (arguments.llama_server, arguments.sluice, arguments.ik_server, arguments.trace):
        if path and not path.is_file():
            parser.error(f"{path} is not a file")
    arguments.llama_server = arguments.llama_server.absolute()
    arguments.sluice = arguments.sluice.absolute()
    arguments.llama_quantize = arguments.llama_server.with_name("llama-quantize")
    arguments.llama_perplexity = arguments.llama_server.with_name("llama-perplexity")
    if set(arguments.weights) & set(QUANTIZED) and not arguments.llama_quantize.is_file():
        parser.error(f"{arguments.llama_quantize} is missing; build it, or give --weights 16-bit")
    if arguments.text and not arguments.llama_perplexity.is_file():
        parser.error(f"{arguments.llama_perplexity} is missing, and --text needs it")
    arguments.replayed = None
    if arguments.trace:
        arguments.work_dir.mkdir(parents=True, exist_ok=True)
        scale = (arguments.trace_requests, arguments.trace_divisor)
        try:
            arguments.replayed = arrivals.Trace(
                arguments.trace, *scale, arguments.work_dir / "trace.csv"
            )
        except ValueError as error:
            parser.error(f"--trace: {error}")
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
        self.peer = Peer(
            "llama-server", arguments.llama_server, ("--no-cache-prompt", *arguments.peer_args)
        )
        self.needs = work.Model(self.gguf(self.settings(arguments.workloads[0])[0]))
        self.result = ShapeResult(
            title,
            weights in QUANTIZED,
            {
                name: self.empty_result(name)
                for name in ALL_WORKLOADS
                if name in arguments.workloads
            },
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
        goal = (GOALS_QUANTIZED if self.weights in QUANTIZED else GOALS_16_BIT).get(name)
        peer: Samples = {setting: [] for setting in self.settings(name)}
        if name == "trace":
            return WorkloadResult("Azure trace", goal, peer=peer)
        workload = WORKLOADS[name]
        kv_in_use = self.needs.kv_bytes * workload.streams * workload.context
        with_ik = self.arguments.ik_server and name in IK_WORKLOADS
        return WorkloadResult(
            workload.title,
            goal,
            memory_budget=self.weight_bytes + kv_in_use + MEMORY_ALLOWANCE,
            per_token=self.needs.work(workload),
            peer=peer,
            ik={setting: [] for setting in peer if with_ik},
        )

    def peer_command(self, peer: Peer, setting: str, streams: int, context: int) -> list[str]:
        flash = setting.split(":")[1]
        return peer.command(self.ggufs[setting], flash, self.arguments.threads, streams, context)

    def run_sluice(self, workload: Workload, result: WorkloadResult, seed: int) -> None:
        with running(self.sluice) as server:
            result.sluice.append(server.measure(self.arguments.sluice, workload, seed))
            result.peak_resident = max(result.peak_resident, server.peak_resident_bytes())
        self.log(result, f"sluice {result.sluice[-1]:.1f} tok/s")

    def run_peers(self, workload: Workload, result: WorkloadResult, seed: int) -> None:
        peers = [(self.peer, result.peer)]
        if result.ik:
            binary, flags = self.arguments.ik_server.absolute(), tuple(self.arguments.ik_args)
            peers.append((Peer("ik_llama.cpp", binary, flags), result.ik))
        for peer, samples in peers:
            for setting, speeds in samples.items():
                command = self.peer_command(peer, setting, workload.streams, workload.context)
                with running(command) as server:
                    speeds.append(server.measure(self.arguments.sluice, workload, seed))
                self.log(result, f"{peer.name} {setting} {speeds[-1]:.1f} tok/s")
            keep_only(samples, best_setting(samples))

    def run_trace(self, result: WorkloadResult, seed: int) -> None:
        """The peer sets the latency under a moderate load, in its best setting for 16 streams."""
        trace, client = self.arguments.replayed, self.arguments.sluice
        streams = self.result.workloads.get("streams")
        known = [setting for setting in result.peer if streams and setting in streams.peer]
        setting = [*known, *result.peer][0]
        keep_only(result.peer, setting)
        with running(
            self.peer_command(self.peer, setting, arrivals.STREAMS, trace.context)
        ) as peer:
            rate = trace.moderate_rate(peer, client)
            theirs = trace.replay(peer, client, rate, seed)
        result.peer[setting].append(theirs.requests_per_s)
        result.p95_s.append(theirs.p95_s)
        self.log(result, f"{self.peer.name} {setting} {theirs}")

        def replay(offered: float) -> arrivals.Replay:
            with running(self.sluice) as server:
                ours: arrivals.Replay = trace.replay(server, client, offered, seed)
            self.log(result, f"sluice {ours}")
            return ours

        result.sluice.append(arrivals.highest_rate(replay, 2 * rate, theirs.p95_s))

    def run_round(self, index: int) -> None:
        self.result.limits.append(measure_limits(self.arguments))
        # Going first in turns cancels any drift in the machine's speed.
        order = [self.run_sluice, self.run_peers][:: -1 if index % 2 else 1]
        for name, result in self.result.workloads.items():
            if name == "trace":
                self.run_trace(result, index)
                continue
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

    def log(self, result: WorkloadResult, message: str) -> None:
        print(f"{self.result.name}, {result.title}: {message}", file=sys.stderr)


def keep_only(samples: Samples, setting: str) -> None:
    for other in set(samples) - {setting}:
        del samples[other]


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
        "ik_server": version_of(arguments.ik_server.absolute()) if arguments.ik_server else "",
    }


def save(
    shapes: list[ShapeResult], setup: dict[str, str | int], arguments: argparse.Namespace
) -> None:
    record = {
        "version": 1,
        **setup,
        "limits": dataclasses.asdict(shapes[0].limits[0]),
        "shapes": [dataclasses.asdict(shape) for shape in shapes],
    }
    folder = arguments.work_dir
    (arguments.json or folder / "results.json").write_text(json.dumps(record, indent=2) + "\n")
    (arguments.svg or folder / "results.svg").write_text(chart.svg(shapes), "utf-8")


def main() -> None:
    arguments = parse_arguments()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    setup = describe_setup(arguments)
    shapes = []
    for name, weights in itertools.product(arguments.shapes, arguments.weights):
        comparison = Comparison(checkpoints.prepare(name, arguments.work_dir), weights, arguments)
        os.sync()  # or writing back new files would compete with the first round
        for index in range(arguments.rounds):
            comparison.run_round(index)
        if arguments.text and weights in QUANTIZED and name not in checkpoints.RANDOM_MODELS:
            comparison.score_text()
        shapes.append(comparison.result)
        save(shapes, setup, arguments)  # so that a run which is cut short leaves what it has

    print("; ".join(f"{key}: {value}" for key, value in setup.items() if value), end="\n\n")
    print(markdown(shapes), end="")


if __name__ == "__main__":
    main()
