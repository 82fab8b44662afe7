"""The rate at which a server takes a trace's requests, at a given p95 latency."""

import csv
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from servers import Server

STREAMS = 16  # the peer's slots
PEER_LOAD = 0.7  # of what the peer can take one request at a time
PROBES = 5


@dataclass(frozen=True)
class Replay:
    requests_per_s: float  # completed, so a burst that only builds a queue gains nothing
    p95_s: float  # from sending a request to its last token


class Trace:
    """The start of an Azure CSV, with its lengths divided and its mean rate made one a second."""

    def __init__(self, source: Path, requests: int, divisor: int, copy: Path) -> None:
        with source.open(newline="", encoding="utf-8-sig") as file:
            rows = list(itertools.islice(csv.DictReader(file), requests))
        columns = ["TIMESTAMP", "ContextTokens", "GeneratedTokens"]
        if not rows or not set(columns) <= set(rows[0]):
            raise ValueError(f"{source} needs rows with the columns {', '.join(columns)}")
        times = [datetime.fromisoformat(row["TIMESTAMP"]) for row in rows]
        start, duration = min(times), max(times) - min(times)
        if not duration:
            raise ValueError(f"the first {requests} requests of {source} all arrive at once")
        lengths = [[math.ceil(int(row[name]) / divisor) for name in columns[1:]] for row in rows]

        self.path = copy
        self.requests = len(rows)
        self.context = max(map(sum, lengths))
        with copy.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(columns)
            for time, pair in zip(times, lengths, strict=True):
                arrival = start + timedelta(seconds=(time - start) / duration * (len(rows) - 1))
                writer.writerow([f"{arrival:%Y-%m-%d %H:%M:%S.%f}", *pair])

    def replay(self, server: Server, sluice: Path, rate: float, seed: int) -> Replay:
        report = server.load(sluice, {"trace": self.path, "trace-speed": rate, "seed": seed})
        if report["cached_tokens"]:
            raise RuntimeError("the server took prompts from a cache")
        return Replay(report["requests_per_s"], report["e2e_ms"]["p95"] / 1000)

    def moderate_rate(self, server: Server, sluice: Path) -> float:
        """One that leaves the server idle at times, judged by a quarter of the requests."""
        flags = {"trace": self.path, "trace-speed": 1e6, "max-concurrency": 1}
        report = server.load(sluice, {**flags, "num-prompts": math.ceil(self.requests / 4)})
        return PEER_LOAD * float(report["requests_per_s"])


def highest_rate(replay: Callable[[float], Replay], guess: float, p95_s: float) -> float:
    """Doubles or halves the guess until the limit is bracketed, and then bisects. 0 if no replay
    was fast enough."""
    rate, low, high, best = guess, 0.0, math.inf, 0.0
    for _ in range(PROBES):
        outcome = replay(rate)
        if outcome.p95_s <= p95_s:
            low, best = rate, max(best, outcome.requests_per_s)
        else:
            high = rate
        rate = 2 * low if high == math.inf else math.sqrt(low * high) or high / 2
    return best
