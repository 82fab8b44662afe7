"""Serves a tiny model on loopback to a crowd of streams, and then at twice its capacity.

Fails unless every request gets its exact result or a clear refusal, the probes keep answering,
memory stays flat, and every block and descriptor comes back. Prints its figures as JSON.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import resource
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import soak_clients as clients
from servers import Server, running
from soak_clients import Case

ROOT = Path(__file__).parents[1]
PATIENCE_S = 120
CASES = 24
LEAST_RATE = 20  # requests a second
TICK_S = 0.05
# For each patient client, which are the ones that make up twice the capacity.
UNRULY = {clients.leaving: 0.15, clients.mistaken: 0.1, clients.stalling: 0.03}
SHORTEST_MEMORY_TREND_S = 60
MAX_MEMORY_GROWTH = 1.05

Figures = dict[str, Any]


def metric(server: Server, name: str, label: str = "") -> float:
    text = server.request("/metrics")[1].decode()
    return float(re.findall(rf"^{name}{{.*{label}.*}} (\S+)$", text, re.M)[0])


def wait_for(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting for {what}")
        time.sleep(TICK_S)


@contextlib.contextmanager
def serving(binary: Path, flags: str) -> Iterator[Server]:
    """On leaving, the server must give everything back, and exit 0."""
    model = ROOT / "tests/fixtures/models/llama"
    flags += " --device cpu --threads 1 --grpc-port off --log-format json"
    with running([str(binary), "serve", str(model), *flags.split()]) as server:
        descriptors = Path(f"/proc/{server.process.pid}/fd")
        at_rest = len(list(descriptors.iterdir()))
        yield server
        for gauge in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
            name = f"vllm:{gauge}"
            wait_for(lambda: metric(server, name) == 0, f"{name} to be 0")  # noqa: B023
        wait_for(lambda: len(list(descriptors.iterdir())) <= at_rest, "sockets to be closed")
        server.process.terminate()
        if server.process.wait(PATIENCE_S) != 0:
            raise RuntimeError(f"the server exited with {server.process.returncode}")


class Watcher:
    """Probes and scrapes the server, as a cluster would."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.probe_ms: list[float] = []
        self.memory: list[float] = []
        self.most_running = 0

    def look(self) -> None:
        for route in ("/live", "/ready"):
            started = time.monotonic()
            if (status := self.server.request(route)[0]) != 200:
                raise RuntimeError(f"{route} answered {status}")
            self.probe_ms.append(1000 * (time.monotonic() - started))
        self.memory.append(metric(self.server, "process_resident_memory_bytes"))
        now_running = int(metric(self.server, "vllm:num_requests_running"))
        self.most_running = max(self.most_running, now_running)

    async def run(self) -> None:
        while True:
            await asyncio.to_thread(self.look)
            await asyncio.sleep(0.2)

    def figures(self) -> Figures:
        return {
            "most_running": self.most_running,
            "probe_median_ms": round(statistics.median(self.probe_ms), 1),
            "probe_max_ms": round(max(self.probe_ms), 1),
        }

    def memory_by_fifth(self) -> list[float]:
        """The median of each fifth of the run, in MiB."""
        count = len(self.memory)
        fifths = [self.memory[count * i // 5 : count * (i + 1) // 5 + 1] for i in range(5)]
        return [round(statistics.median(fifth) / 2**20, 1) for fifth in fifths]


async def crowd(server: Server, cases: list[Case], streams: int) -> Figures:
    """Long requests hold every slot until all streams are open, so that none can end early."""
    blocker = {"prompt": [5], "max_tokens": 2000, "ignore_eos": True, "n": 50, "stream": False}
    watcher = Watcher(server)
    with contextlib.ExitStack() as sockets:
        with contextlib.ExitStack() as blockers:
            for _ in range(0, streams, 50):
                connection = blockers.enter_context(clients.new_socket())
                await clients.send(connection, server.port, clients.encode(blocker))
            wait_for(lambda: metric(server, "vllm:num_requests_running") == streams, "full slots")
            opened = []
            for index in range(streams):
                case = cases[index % len(cases)]
                connection = sockets.enter_context(clients.new_socket())
                data = clients.encode(case.body | {"stream": True})
                await clients.send(connection, server.port, data)
                opened.append((case, connection))
            heads = [await clients.receive_some(connection) for _, connection in opened]
            ended = metric(server, "vllm:request_success_total", '"length"') - len(cases)
        wait_for(
            lambda: metric(server, "vllm:request_success_total", '"abort"') >= streams, "free slots"
        )
        started = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(watcher.run())
            await asyncio.to_thread(watcher.look)
            rests = await asyncio.gather(*(clients.receive_all(c) for _, c in opened))
            watching.cancel()
        seconds = time.monotonic() - started
    endings = Counter(
        clients.Reply(head + rest).judge(case)
        for (case, _), head, rest in zip(opened, heads, rests, strict=True)
    )
    if ended or endings["exact"] != streams:
        raise RuntimeError(f"{ended} streams ended before all were open; in all, {endings}")
    return {"endings": endings, "seconds": round(seconds, 1)} | watcher.figures()


async def overload(server: Server, cases: list[Case], seconds: float, seed: int) -> Figures:
    """Offers twice what was served in the last second. The clock starts at the first refusal."""
    rng = random.Random(seed)
    endings: Counter[str] = Counter()
    served: list[float] = []  # when, within the last second
    watcher = Watcher(server)

    async def visit(client: Callable[..., Any]) -> None:
        ending = await asyncio.wait_for(client(server.port, rng.choice(cases), rng), PATIENCE_S)
        endings[ending] += 1
        if ending == "exact":
            served.append(time.monotonic())

    owed = dict.fromkeys([clients.patient, *UNRULY], 1.0)
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(watcher.run())
        await asyncio.to_thread(watcher.look)
        saturated = last = time.monotonic()
        while not endings["refused"] or last < saturated + seconds:
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            served[:] = [moment for moment in served if moment > now - 1]
            due = max(2 * len(served), LEAST_RATE) * (now - last)
            for client in owed:
                arrivals, owed[client] = divmod(owed[client] + due * UNRULY.get(client, 1), 1)
                for _ in range(int(arrivals)):
                    tasks.create_task(visit(client))
            last = now
            if not endings["refused"]:
                saturated = now
        watching.cancel()

    memory = watcher.memory_by_fifth()
    # The first fifth is for the cache's pages and the allocator's pools to fill.
    if seconds >= SHORTEST_MEMORY_TREND_S and memory[-1] > MAX_MEMORY_GROWTH * memory[1]:
        raise RuntimeError(f"memory grew: {memory} MiB")
    return watcher.figures() | {
        "endings": endings,
        "offered_over_served": round(1 + endings["refused"] / max(endings["exact"], 1), 2),
        "preemptions": int(metric(server, "vllm:num_preemptions_total")),
        "memory_mib_by_fifth": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "build/sluice")
    parser.add_argument("--streams", type=int, default=2000, help="a multiple of 50")
    parser.add_argument("--seconds", type=float, default=600, help="of overload")
    parser.add_argument("--slots", type=int, default=32, help="sequences that run in overload")
    parser.add_argument("--length", type=int, default=256, help="the longest reply, in tokens")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    rng = random.Random(args.seed)

    flags = (
        f"--max-num-seqs {args.streams} --max-num-batched-tokens {4 * args.streams}"
        f" --max-num-queued-reqs {2 * args.streams} --kv-cache-memory-bytes 256M"
    )
    with serving(args.binary, flags) as server:
        cases = [Case.draw(server, rng, max(args.length // 4, 16)) for _ in range(CASES)]
        figures = {"crowd": asyncio.run(crowd(server, cases, args.streams))}

    # A token takes 256 bytes of cache. There is too little, so that sequences are preempted.
    flags = (
        f"--max-num-seqs {args.slots} --max-num-queued-reqs {2 * args.slots}"
        f" --max-model-len {3 * args.length} --transfer-timeout {clients.TRANSFER_TIMEOUT_S}"
        f" --kv-cache-memory-bytes {256 * args.length * max(args.slots // 2, 6)}"
    )
    with serving(args.binary, flags) as server:
        cases = [Case.draw(server, rng, args.length) for _ in range(CASES)]
        figures["overload"] = asyncio.run(overload(server, cases, args.seconds, args.seed))
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
