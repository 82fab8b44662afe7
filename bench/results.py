"""What a comparison measured, and its Markdown form."""

from dataclasses import dataclass, field
from statistics import median

from work import Work

MB = 10**6


@dataclass(frozen=True)
class Limits:
    """As `sluice selftest --bench` measures them."""

    bytes_per_s: float
    operations_per_s: float  # in f32, so integer products can pass it


@dataclass
class WorkloadResult:
    """Tokens per second, one sample per round."""

    title: str
    memory_budget: int  # bytes
    per_token: Work
    sluice: list[float] = field(default_factory=list)
    peer: dict[str, list[float]] = field(default_factory=dict)  # by setting
    peak_resident: int = 0  # bytes; Sluice's highest in any round

    @property
    def best_peer_setting(self) -> str:
        return max(self.peer, key=lambda setting: median(self.peer[setting]))


@dataclass
class ShapeResult:
    name: str
    workloads: dict[str, WorkloadResult]
    first_answer_s: list[float] = field(default_factory=list)
    perplexities: tuple[float, float] | None = None  # Sluice's and llama.cpp's


def summary(samples: list[float], digits: int = 1) -> str:
    middle, low, high = (f"{pick(samples):.{digits}f}" for pick in (median, min, max))
    return middle if len(samples) == 1 else f"{middle} ({low}-{high})"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def perplexity_tables(shapes: list[ShapeResult]) -> list[str]:
    rows = []
    for shape in shapes:
        if shape.perplexities:
            ours, theirs = shape.perplexities
            rows.append([shape.name, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs - 1:+.2%}"])
    return (
        [table(["Shape", "Sluice perplexity", "llama.cpp's", "Difference"], rows)] if rows else []
    )


def shares_table(shapes: list[ShapeResult], limits: Limits) -> str:
    rows = []
    for shape in shapes:
        for result in shape.workloads.values():
            speed, work = median(result.sluice), result.per_token
            needs = [f"{work.bytes / MB:.1f}", f"{work.operations / 1e9:.2f}"]
            bandwidth = speed * work.bytes / limits.bytes_per_s
            arithmetic = speed * work.operations / limits.operations_per_s
            rows.append([shape.name, result.title, *needs, f"{bandwidth:.0%}", f"{arithmetic:.0%}"])
    header = [
        *["Shape", "Workload", "MB a token", "GFLOP a token"],
        f"Sluice's share of {limits.bytes_per_s / 1e9:.1f} GB/s",
        f"Of {limits.operations_per_s / 1e9:.0f} GFLOP/s",
    ]
    return table(header, rows)


def markdown(shapes: list[ShapeResult], limits: Limits) -> str:
    speed, memory = [], []
    for shape in shapes:
        for result in shape.workloads.values():
            setting = result.best_peer_setting
            ours, theirs = result.sluice, result.peer[setting]
            ratio = f"{median(ours) / median(theirs):.2f}×"
            speed.append([shape.name, result.title, summary(ours), summary(theirs), setting, ratio])
            sizes = [f"{size / MB:.0f}" for size in (result.peak_resident, result.memory_budget)]
            memory.append([shape.name, result.title, *sizes])
    start = [[shape.name, summary(shape.first_answer_s, digits=2)] for shape in shapes]
    return "\n".join(
        [
            table(
                ["Shape", "Workload", "Sluice tok/s", "llama-server tok/s", "Its setting", "Ratio"],
                speed,
            ),
            shares_table(shapes, limits),
            table(
                ["Shape", "Workload", "Peak resident MB", "Weights + KV in use + 150 MB"], memory
            ),
            table(["Shape", "Seconds from start to first answer"], start),
            *perplexity_tables(shapes),
        ]
    )
