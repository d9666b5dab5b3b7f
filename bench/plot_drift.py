"""Draws state_drift's slowest decay as SVG:

build/bin/state_drift | python3 bench/plot_drift.py > docs/drift.svg
"""

import math
import sys
from collections import defaultdict

DECAY = "0.0001"
RINGS = {"1": "Written at every step", "8": "Written every 8 steps (the default)"}
COLOURS = {"bfloat16": "#c2570c", "float16": "#1d63b8"}
WIDTH, HEIGHT, TOP, LEFT, GAP = 300, 240, 34, 78, 36


def place(panel: int, steps: int, error: float) -> tuple[float, float]:
    """Both axes are logarithmic: 64 to 16,384 steps, and errors of 0.01% to 100%."""
    return LEFT + panel * (WIDTH + GAP) + WIDTH * (math.log2(steps) - 6) / 8, TOP - HEIGHT * math.log10(
        error
    ) / 4


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> None:
    print(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>')


def line(points: list[tuple[float, float]], colour: str, style: str = "") -> None:
    joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    print(f'<polyline points="{joined}" fill="none" stroke="{colour}" {style}/>')


def main() -> None:
    curves = defaultdict(list)
    for kind, rounding, ring, decay, steps, error in map(str.split, sys.stdin):
        if decay == DECAY and ring in RINGS and kind in COLOURS:
            curves[ring, kind, rounding].append(place(list(RINGS).index(ring), int(steps), float(error)))

    font = 'font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="880" height="320" {font}>')
    print('<rect width="100%" height="100%" fill="white"/>')
    upright = f'transform="translate(16 {TOP + HEIGHT // 2}) rotate(-90)"'
    print(f'<text {upright} text-anchor="middle">Error of the state</text>')
    for panel, title in enumerate(RINGS.values()):
        middle = place(panel, 1024, 1)[0]
        text(middle, 20, title)
        text(middle, TOP + HEIGHT + 38, "Tokens")
        for tokens in (64, 256, 1024, 4096, 16384):
            text(place(panel, tokens, 1)[0] - 6 * (tokens == 16384), TOP + HEIGHT + 18, f"{tokens:,}")
        for percent in (0.01, 0.1, 1, 10, 100):
            line([place(panel, steps, percent / 100) for steps in (64, 16384)], "#ddd")
            if panel == 0:
                text(LEFT - 6, place(0, 64, percent / 100)[1] + 4, f"{percent}%", "end")
    for (ring, kind, rounding), points in curves.items():
        line(points, COLOURS[kind], 'stroke-width="2"' + ' stroke-dasharray="5 4"' * (rounding == "nearest"))
        if ring == "8":
            x, y = points[-1]
            text(
                x + 8,
                y + (12 if (kind, rounding) == ("float16", "nearest") else 2),
                f"{kind}, {rounding}",
                "start",
                COLOURS[kind],
            )
    print("</svg>")


if __name__ == "__main__":
    main()
