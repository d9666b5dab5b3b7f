"""The results as a Markdown table, and as a plot."""

import html
import statistics
from dataclasses import dataclass

from workloads import Workload

COLOURS = ["#1d63b8", "#c2570c"]
LEFT, WIDTH, TOP, BAR = 330, 470, 40, 11


@dataclass
class Result:
    model: str
    workload: Workload
    rounds: dict[str, list[float]]  # by engine, with Krait first

    def advantages(self) -> dict[str, list[float]]:
        (_, own), *peers = self.rounds.items()
        return {name: list(map(self.workload.advantage, own, other)) for name, other in peers}

    def table_row(self) -> str:
        cells = [self.model, f"{self.workload.title}, {self.workload.unit}"]
        cells += [*map(figure_text, self.rounds.values()), *map(ratio_text, self.advantages().values())]
        return f"| {' | '.join(cells)} |"


def figure_text(values: list[float]) -> str:
    if not values:
        return "fails"
    median = statistics.median(values)
    return f"{median:.0f}" if median >= 100 else f"{median:.3g}"


def ratio_text(ratios: list[float]) -> str:
    spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}" if ratios else ""


def table(results: list[Result]) -> str:
    engines = list(results[0].rounds)
    titles = ["File", "Work", *engines, *(f"Against {name}" for name in engines[1:])]
    return "\n".join(
        [f"| {' | '.join(titles)} |", "|---" * len(titles) + "|", *map(Result.table_row, results)]
    )


def plot(results: list[Result]) -> str:
    """A bar for each peer, of how many times better Krait does."""
    peers = list(results[0].advantages())
    medians = [
        [statistics.median(each or [0]) for each in result.advantages().values()] for result in results
    ]
    unit = WIDTH / max(1, *map(max, medians))
    pitch = BAR * (len(peers) + 1)
    bottom = TOP + pitch * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" height="{bottom + 20}"',
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT - 8}" y="22" text-anchor="end">Krait\'s advantage over</text>',
    ]
    parts += [
        f'<text x="{LEFT + 90 * i}" y="22" fill="{COLOURS[i]}">{name}</text>' for i, name in enumerate(peers)
    ]
    for row, (result, ratios) in enumerate(zip(results, medians, strict=True)):
        top = TOP + row * pitch
        title = html.escape(f"{result.model}: {result.workload.title}")
        parts.append(f'<text x="{LEFT - 8}" y="{top + pitch // 2}" text-anchor="end">{title}</text>')
        for i, ratio in (each for each in enumerate(ratios) if each[1] > 0):
            y, length = top + i * BAR, round(ratio * unit)
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR - 1}" fill="{COLOURS[i]}"/>'
            )
            parts.append(f'<text x="{LEFT + length + 4}" y="{y + BAR - 1}" font-size="10">{ratio:.1f}</text>')
    parts.append(f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#333" stroke-dasharray="3 3"/>')
    parts.append(f'<text x="{LEFT + unit:.0f}" y="{bottom + 13}" text-anchor="middle">equal</text>')
    return "\n".join([*parts, "</svg>\n"])
