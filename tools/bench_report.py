"""Turns the output of `accelbench --json` into a Markdown table and an SVG chart.

usage: bench_report.py RESULTS.json [CHART.svg]
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

Case = dict[str, Any]

SIDES = {"acceld": "acceld", "native": "Native", "peer": "Peer", "stock": "Stock gRPC"}
COLOURS = {"acceld": "#0b6bcb", "peer": "#d9730d", "stock": "#8b949e"}
# The chart's axis is logarithmic, from a sixteenth of the native time to 256 times it.
LOWEST, HIGHEST = -4, 8
LEFT, STEP, TOP, BAR = 150, 50, 64, 13


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    digits = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:.{max(0, min(digits, 3))}f}"


def table(cases: list[Case]) -> str:
    """A column for each side that any of the cases has."""
    sides = [side for side in SIDES if any(case[side] is not None for case in cases)]
    others = [side for side in ("native", "peer") if side in sides]
    head = ["Case", "Unit", *(SIDES[side] for side in sides), *(f"÷ {side}" for side in others)]
    rows = [head, ["---"] * len(head)]
    for case in cases:
        figures = [
            "" if case[side] is None else f"{number(case[side])} ({number(case[side + '_p99'])})"
            for side in sides
        ]
        ratios = [number(case["acceld"] / case[side]) if case[side] else "" for side in others]
        rows.append([f"`{case['name']}`", case["unit"].replace("us", "µs"), *figures, *ratios])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def position(ratio: float) -> float:
    return LEFT + STEP * (min(max(math.log2(ratio), LOWEST), HIGHEST) - LOWEST)


def chart(cases: list[Case], model: str) -> str:
    """Each side's time for the same work, as a multiple of the native time."""
    bars = []
    y = TOP
    for case in cases:
        bars.append(text(LEFT - 12, y + BAR - 2, case["name"], "end"))
        for side in (side for side in COLOURS if case[side]):
            ratio = case[side] / case["native"]
            ratio = 1 / ratio if case["unit"].endswith("/s") else ratio
            start, end = sorted((position(1), position(ratio)))
            bars.append(
                f'<rect x="{start:.0f}" y="{y}" width="{max(end - start, 2):.0f}" '
                f'height="{BAR - 2}" fill="{COLOURS[side]}"/>'
            )
            bars.append(text(end + 6, y + BAR - 3, number(ratio)))
            y += BAR
        y += BAR
    width = position(2**HIGHEST) + 40
    frame = [text(12, 20, f"Time as a multiple of native, on one {model}. Lower is better.")]
    for index, (side, colour) in enumerate(COLOURS.items()):
        frame.append(text(12 + 80 * index, 40, f"■ {SIDES[side]}", colour=colour))
    for power in range(LOWEST, HIGHEST + 1, 2):
        x = position(2.0**power)
        stroke = "#24292f" if power == 0 else "#e1e4e8"
        frame.append(f'<path d="M{x:.0f} {TOP - 6}V{y}" stroke="{stroke}"/>')
        frame.append(text(x, y + 14, str(2**power) if power >= 0 else f"1/{2**-power}", "middle"))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{y + 24}" '
        'font-family="sans-serif" font-size="12">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *frame, *bars, "</svg>\n"])


def main() -> None:
    if len(sys.argv) not in {2, 3}:
        sys.exit(__doc__)
    report = json.loads(Path(sys.argv[1]).read_text())
    compared = [case for case in report["cases"] if case["native"]]
    alone = [case for case in report["cases"] if not case["native"]]
    print("\n".join(table(cases) for cases in (compared, alone) if cases), end="")
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_text(chart(compared, report["model"]), encoding="utf-8")


if __name__ == "__main__":
    main()
