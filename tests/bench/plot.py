"""Draws time against the size of the fleet, on logarithmic axes."""

import math
from html import escape

#: For each call: the number of minions, saltgate's milliseconds, and salt-api's.
Curves = dict[str, list[tuple[int, float, float]]]

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
LEFT, RIGHT, TOP, BOTTOM = 70, 450, 20, 250


def draw(curves: Curves) -> str:
    points = [point for curve in curves.values() for point in curve]
    sizes = sorted({size for size, _, _ in points})
    powers = [math.log10(time) for _, *times in points for time in times]
    low, high = math.floor(min(powers)), math.ceil(max(powers))

    def across(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / sizes[0]) / math.log(sizes[-1] / sizes[0])

    def down(time: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(time) - low) / (high - low)

    parts = ['<rect width="640" height="300" fill="white"/>']
    for time in (10.0**power for power in range(low, high + 1)):
        parts.append(_line([(LEFT, down(time)), (RIGHT, down(time))], "#ddd", width=1))
        label = f"{time:g} ms" if time < 1000 else f"{time / 1000:g} s"
        parts.append(_text(LEFT - 8, down(time) + 4, label, "end"))
    parts += [_text(across(size), BOTTOM + 18, f"{size:,}", "middle") for size in sizes]
    parts.append(_text((LEFT + RIGHT) / 2, BOTTOM + 38, "Minions, with five jobs each", "middle"))
    legend = [("salt-api", "#444", True), ("saltgate", "#444", False)]
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=True):
        parts.append(_line([(across(size), down(time)) for size, time, _ in curve], colour))
        parts.append(_line([(across(size), down(time)) for size, _, time in curve], colour, True))
        legend.append((name, colour, False))
    for index, (name, colour, is_dashed) in enumerate(legend):
        y = TOP + 20 * index + (10 if index > 1 else 0)
        parts.append(_line([(RIGHT + 20, y), (RIGHT + 46, y)], colour, is_dashed))
        parts.append(_text(RIGHT + 52, y + 4, name, "start"))
    frame = 'viewBox="0 0 640 300" width="640" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def _line(
    points: list[tuple[float, float]], colour: str, is_dashed: bool = False, width: int = 2
) -> str:
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    dashes = ' stroke-dasharray="5 4"' if is_dashed else ""
    return (
        f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{dashes}/>'
    )


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'
