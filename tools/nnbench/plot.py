#!/usr/bin/env python3
"""Draws the README's plot as SVG, from rows of `versus_pytorch.py --json`:

    plot.py < docs/speed.jsonl > docs/speed.svg

A line {"title": ...} starts a panel. Each bar is PyTorch eager's time divided by nngrad's.
"""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from typing import Any

COLOURS = {"cpu": "#2b7bba", "vulkan": "#c8442f", "opencl": "#4d9a43"}
WIDTH, LEFT, RIGHT, ROW = 760, 150, 190, 19
LEAST, MOST = 0.25, 128.0  # the ends of the logarithmic axis


def position(ratio: float) -> float:
    share = math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 13}" {style}>{escape(words)}</text>'


def milliseconds(time: float) -> str:
    return f"{time:.0f}" if time >= 100 else f"{time:.3g}"


def lines_of(row: dict[str, Any]) -> Iterator[str]:
    """Each is drawn at a height of zero."""
    if "title" in row:
        yield ""
        yield text(12, -3, row["title"], 'font-weight="bold"')
        return
    theirs = row["ms"]["eager"]
    for backend in (name for name in COLOURS if name in row["ms"]):
        ours = row["ms"][backend]
        start, end = sorted((position(1), position(theirs / ours)))
        label = row["workload"] + ("" if backend == "cpu" else f", {backend}")
        figures = f"{theirs / ours:.1f}× ({milliseconds(ours)} vs {milliseconds(theirs)} ms)"
        yield (
            text(24, 0, label)
            + f'<rect x="{start}" y="2" width="{max(end - start, 1):.1f}" height="{ROW - 5}" '
            + f'fill="{COLOURS[backend]}"/>'
            + text(end + 6, 0, figures)
        )


def main() -> None:
    lines = [line for row in map(json.loads, sys.stdin) for line in lines_of(row)]
    bottom = ROW * len(lines) + 4
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 46}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="white"/>'
    )
    for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128):
        colour = "#777" if tick == 1 else "#eee"
        print(f'<path d="M{position(tick)} {2 * ROW}V{bottom}" stroke="{colour}"/>')
        print(text(position(tick), bottom, f"{tick}×", 'text-anchor="middle"'))
    caption = "Speed of a training step, relative to PyTorch eager (right of 1× is faster)"
    print(text(WIDTH / 2, bottom + 22, caption, 'text-anchor="middle"'))
    for number, line in enumerate(lines):
        print(f'<g transform="translate(0 {ROW * number})">{line}</g>')
    print("</svg>")


if __name__ == "__main__":
    main()
