"""How a server's processor time and memory grow with ten times the prompt, messages and queue.

The model is a tiny one with a sliding window, so each job's own cost is linear and small, and what
is measured is the server around it. A ratio well over 10 is a fault.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
WORDS = ["the", "gate", "water", "opens", "river", "under", "stone", "mill"]
BATCH = 100
RUNS = 3  # the fastest counts, since other work on the machine only ever adds time

Job = tuple[str, list[dict[str, Any]]]  # a route, and bodies to send at once


def text(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def long_prompt(tokens: int) -> Job:
    prompt = text(tokens)
    return "completions", [{"prompt": prompt, "truncate_prompt_tokens": tokens}]


def long_chat(messages: int) -> Job:
    turns = [
        {"role": "assistant" if i % 2 else "user", "content": text(10)} for i in range(messages + 1)
    ]
    return "chat/completions", [{"messages": turns, "truncate_prompt_tokens": 16}]


def deep_queue(requests: int) -> Job:
    return "completions", [
        {"prompt": [text(10) for _ in range(BATCH)]} for _ in range(requests // BATCH)
    ]


CASES: list[tuple[str, Callable[[int], Job], int]] = [
    ("Prompt tokens", long_prompt, 10_000),
    ("Messages", long_chat, 1_000),
    ("Queued requests", deep_queue, 400),
]


def run(url: str, job: Job) -> None:
    route, bodies = job
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body: dict[str, Any]) -> None:
        data = json.dumps(body | {"max_tokens": 8, "ignore_eos": True}).encode()
        with direct.open(f"{url}/v1/{route}", data) as reply:
            reply.read()

    with ThreadPoolExecutor(len(bodies)) as pool:
        list(pool.map(post, bodies))


def processor_seconds(process: Path) -> float:
    return sum(int(file.read_text().split()[0]) for file in process.glob("task/*/schedstat")) / 1e9


def peak_mebibytes(process: Path) -> float:
    match = re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    assert match
    return int(match[1]) / 1024


def measure(binary: Path, model: Path, job: Job) -> tuple[float, float]:
    """The processor time and the growth in peak memory of a fresh server that does the job."""
    flags = "--port 0 --grpc-port off --device cpu --threads 1 --max-num-seqs 8"
    flags += " --max-num-batched-tokens 512 --kv-cache-memory-bytes 256M"
    command = [str(binary), "serve", str(model), *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            addresses = (re.search(r"serving .* at (http://\S+)", line) for line in server.stderr)
            url = next(match[1] for match in addresses if match)
            process = Path(f"/proc/{server.pid}")
            run(url, long_chat(2))
            (process / "clear_refs").write_text("5")  # resets the peak
            time, memory = processor_seconds(process), peak_mebibytes(process)
            run(url, job)
            return processor_seconds(process) - time, peak_mebibytes(process) - memory
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sluice", type=Path, default=ROOT / "build/sluice")
    binary = parser.parse_args().sluice
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder)
        shutil.copytree(ROOT / "tests/fixtures/models/mistral", model, dirs_exist_ok=True)
        config = json.loads((model / "config.json").read_text())
        config["max_position_embeddings"] = 131_072
        (model / "config.json").write_text(json.dumps(config))

        print("| What | Sizes | Processor time, s | Ratio | Memory, MiB | Ratio |")
        print("|---|---|---|---|---|---|")
        for name, make, size in CASES:
            small, large = (
                min(measure(binary, model, job) for _ in range(RUNS))
                for job in (make(size), make(10 * size))
            )
            cells = [
                f"{low:.3g}, {high:.3g} | {high / low:.1f}" if low else f"0, {high:.3g} | "
                for low, high in zip(small, large, strict=True)
            ]
            print(f"| {name} | {size:,}, {10 * size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
