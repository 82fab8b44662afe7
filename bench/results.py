"""What a comparison measured, and its Markdown form."""

from dataclasses import dataclass, field
from statistics import median

from work import Work

MB = 10**6


@dataclass(frozen=True)
class Limits:
    """As `sluice selftest --bench` measures them."""

    bytes_per_s: float
    operations_per_s: float  # in f32
    int8_operations_per_s: float | None = None


Samples = dict[str, list[float]]  # by setting


def best_setting(samples: Samples) -> str:
    return max(samples, key=lambda setting: median(samples[setting]))


@dataclass
class WorkloadResult:
    """Tokens per second, or for the trace requests per second: one sample per round."""

    title: str
    goal: float | None  # for the ratio
    memory_budget: int | None = None  # bytes
    per_token: Work | None = None
    sluice: list[float] = field(default_factory=list)
    peer: Samples = field(default_factory=dict)
    ik: Samples = field(default_factory=dict)
    peak_resident: int = 0  # bytes; Sluice's highest in any round
    p95_s: list[float] = field(default_factory=list)  # the trace's latency on the peer

    def ratio_to(self, samples: Samples) -> float:
        return median(self.sluice) / median(samples[best_setting(samples)])

    @property
    def ratio(self) -> float:
        return self.ratio_to(self.peer)


@dataclass
class ShapeResult:
    name: str
    quantized: bool
    workloads: dict[str, WorkloadResult]
    limits: list[Limits] = field(default_factory=list)  # one per round
    first_answer_s: list[float] = field(default_factory=list)
    perplexities: tuple[float, float] | None = None  # Sluice's and llama.cpp's


def summary(samples: list[float], digits: int = 1) -> str:
    middle, low, high = (f"{pick(samples):.{digits}f}" for pick in (median, min, max))
    return middle if len(samples) == 1 else f"{middle} ({low}-{high})"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def speed_table(shapes: list[ShapeResult], ik: bool) -> str:
    rows = []
    for shape in shapes:
        for result in shape.workloads.values():
            if not (samples := result.ik if ik else result.peer):
                continue
            setting = best_setting(samples)
            title, digits = result.title, 1
            if result.p95_s:
                title, digits = f"{title}: requests/s at a p95 of {summary(result.p95_s)} s", 2
            speeds = [summary(result.sluice, digits), summary(samples[setting], digits)]
            goal = 1 if ik else result.goal
            ratios = [f"{result.ratio_to(samples):.2f}×", f"{goal}×" if goal else ""]
            rows.append([shape.name, title, *speeds, setting, *ratios])
    peer = "ik_llama.cpp" if ik else "llama-server"
    header = ["Shape", "Workload", "Sluice tok/s", f"{peer} tok/s", "Its setting", "Ratio", "Goal"]
    return table(header, rows) if rows else ""


def shares_table(shapes: list[ShapeResult]) -> str:
    rows = []
    for shape in shapes:
        bandwidth = median(limits.bytes_per_s for limits in shape.limits)
        int8 = median(limits.int8_operations_per_s or 0 for limits in shape.limits)
        arithmetic, kind = median(limits.operations_per_s for limits in shape.limits), "f32"
        if shape.quantized and int8:
            arithmetic, kind = int8, "int8"
        for result in shape.workloads.values():
            if not (work := result.per_token):
                continue
            speed = median(result.sluice)
            needs = [f"{work.bytes / MB:.1f}", f"{work.operations / 1e9:.2f}"]
            shares = [
                f"{speed * work.bytes / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s",
                f"{speed * work.operations / arithmetic:.0%} of {arithmetic / 1e9:.0f} in {kind}",
            ]
            rows.append([shape.name, result.title, *needs, *shares])
    header = ["Shape", "Workload", "MB a token", "GOP a token", "Bandwidth", "Arithmetic, GOP/s"]
    return table(header, rows) if rows else ""


def memory_table(shapes: list[ShapeResult]) -> str:
    rows = [
        [shape.name, result.title, f"{result.peak_resident / MB:.0f}", f"{budget / MB:.0f}"]
        for shape in shapes
        for result in shape.workloads.values()
        if (budget := result.memory_budget)
    ]
    header = ["Shape", "Workload", "Peak resident MB", "Weights + KV in use + 150 MB"]
    return table(header, rows) if rows else ""


def perplexity_table(shapes: list[ShapeResult]) -> str:
    rows = []
    for shape in shapes:
        if shape.perplexities:
            ours, theirs = shape.perplexities
            rows.append([shape.name, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs - 1:+.2%}"])
    return table(["Shape", "Sluice perplexity", "llama.cpp's", "Difference"], rows) if rows else ""


def markdown(shapes: list[ShapeResult]) -> str:
    start = [[shape.name, summary(shape.first_answer_s, digits=2)] for shape in shapes]
    tables = [
        speed_table(shapes, ik=False),
        speed_table(shapes, ik=True),
        shares_table(shapes),
        memory_table(shapes),
        table(["Shape", "Seconds from start to first answer"], start),
        perplexity_table(shapes),
    ]
    return "\n".join(filter(None, tables))
