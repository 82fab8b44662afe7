"""Draws a comparison's ratios as an SVG bar chart."""

import math
from html import escape

from results import ShapeResult

LABELS, BARS, MARGIN, ROW = 250, 420, 50, 20  # pixels


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def svg(shapes: list[ShapeResult]) -> str:
    results = [result for shape in shapes for result in shape.workloads.values()]
    largest = math.ceil(max(max(result.ratio, result.goal or 1) for result in results))
    width, height = LABELS + BARS + MARGIN, ROW * (len(shapes) + len(results) + 3)

    def x_of(ratio: float) -> float:
        return LABELS + BARS * ratio / largest

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(8, 16, "Sluice's speed over llama-server's. A black mark is the goal."),
    ]
    for tick in range(1, largest + 1):
        parts.append(f'<path d="M{x_of(tick):.0f} {ROW + 4}V{height - ROW}" stroke="#ccc"/>')
        parts.append(text(x_of(tick), height - 6, f"{tick}×", 'text-anchor="middle"'))
    y = 2 * ROW
    for shape in shapes:
        parts.append(text(8, y, shape.name, 'font-weight="bold"'))
        y += ROW
        for result in shape.workloads.values():
            ratio, goal = result.ratio, result.goal or 0
            colour = "#2b6cb0" if ratio >= goal else "#dd8a2e"
            parts.append(text(20, y, result.title))
            parts.append(
                f'<path d="M{LABELS} {y - 11}H{x_of(ratio):.0f}v14H{LABELS}z" fill="{colour}"/>'
            )
            if goal:
                parts.append(f'<path d="M{x_of(goal):.0f} {y - 13}v18" stroke="black"/>')
            parts.append(text(x_of(max(ratio, goal)) + 5, y, f"{ratio:.2f}×"))
            y += ROW
    return "\n".join([*parts, "</svg>\n"])
