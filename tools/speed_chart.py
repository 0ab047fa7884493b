"""Draws docs/speed.svg from the tables of models in docs/performance.md: `python tools/speed_chart.py`."""

import itertools
import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
COLUMN = "vs ONNX Runtime"
SERIES = {
    "float32, AVX2": "AVX2",
    "float32, AVX-512": "AVX-512",
    "int8, AVX-512": '`precision="int8"`',
}
"""The label of each, and the heading of its table."""
COLOURS = ("#b4bccb", "#66738c", "#d9622b")
LEFT, TOP, UNIT, BAR, GAP = 170, 56, 110, 12, 9
"""In pixels. A `UNIT` is ONNX Runtime's speed."""


def read_ratios(page: str) -> dict[str, dict[str, float]]:
    """For each series, the ratio of each row of its table."""
    tables = dict(re.findall(r"^### (.+)\n(?:[^#|\n].*\n|\n)*((?:\|.*\n)+)", page, re.MULTILINE))
    machines = {}
    for label, heading in SERIES.items():
        lines = tables[heading].splitlines()
        header, _, *rows = ([cell.strip(" *") for cell in row.split("|")[1:-1]] for row in lines)
        machines[label] = {row[0]: float(row[header.index(COLUMN)].rstrip("x")) for row in rows}
    return machines


def draw(machines: dict[str, dict[str, float]]) -> str:
    models = list(next(iter(machines.values())))
    pitch = BAR * len(machines) + GAP
    width = LEFT + round(UNIT * max(itertools.chain(*(r.values() for r in machines.values())))) + 60
    height = TOP + pitch * len(models) + 22
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        '<text x="10" y="20" font-size="14" font-weight="bold">'
        "Speed over ONNX Runtime's in float32: batch 1, two threads</text>",
    ]
    for row, model in enumerate(models):
        middle = TOP + row * pitch + (pitch - GAP) // 2 + 4
        parts.append(f'<text x="{LEFT - 8}" y="{middle}" text-anchor="end">{model}</text>')
    for index, ((machine, ratios), colour) in enumerate(zip(machines.items(), COLOURS, strict=True)):
        key = LEFT + 150 * index
        parts.append(f'<rect x="{key}" y="33" width="11" height="11" fill="{colour}"/>')
        parts.append(f'<text x="{key + 16}" y="43">{machine}</text>')
        for row, model in enumerate(models):
            y, length = TOP + row * pitch + index * BAR, round(UNIT * ratios[model])
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR - 1}" fill="{colour}"/>')
            parts.append(
                f'<text x="{LEFT + length + 4}" y="{y + 10}" font-size="11">{ratios[model]:.2f}</text>'
            )
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{height - 24}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(f'<text x="{LEFT + UNIT}" y="{height - 10}" text-anchor="middle">ONNX Runtime</text>')
    return "\n".join([*parts, "</svg>\n"])


def chart() -> str:
    return draw(read_ratios((DOCS / "performance.md").read_text(encoding="utf-8")))


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), encoding="utf-8")
