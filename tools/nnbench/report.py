#!/usr/bin/env python3
"""Writes the tables of docs/performance.md, and docs/speed.svg, from docs/speed.jsonl.

In that file, a line {"device": ...} starts a device, and rows of `versus_pytorch.py --json` follow.
With --check, it writes nothing, and fails if either is out of date.
"""

import json
import math
import re
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Row = dict[str, Any]

DOCS = Path(__file__).resolve().parents[2] / "docs"
SIDES = {"cpu": "nngrad", "vulkan": "Vulkan", "opencl": "OpenCL"}
MODES = {"eager": "PyTorch eager", "compile": "torch.compile", "graph": "CUDA graph"}
COLOURS = {"cpu": "#2b7bba", "vulkan": "#c8442f", "opencl": "#4d9a43"}
WIDTH, LEFT, RIGHT, ROW = 760, 170, 130, 19
LEAST, MOST = 0.25, 128.0  # the ends of the logarithmic axis


def position(ratio: float) -> float:
    share = math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 13}" {style}>{escape(words)}</text>'


def milliseconds(time: float) -> str:
    return f"{time:.0f}" if time >= 100 else f"{time:.3g}"


def speedup(row: Row, backend: str) -> float:
    return float(min(ms for side, ms in row["ms"].items() if side in MODES) / row["ms"][backend])


def table(rows: list[Row]) -> str:
    sides = [side for side in SIDES | MODES if side in rows[0]["ms"]]
    backends = [side for side in sides if side in SIDES]
    ratios = [f"{SIDES[backend]}'s speed" for backend in backends]
    lines = [["Workload", "Precision", *((SIDES | MODES)[side] for side in sides), *ratios]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        times = [milliseconds(row["ms"][side]) for side in sides]
        ratios = [f"**{speedup(row, backend):.2f}**" for backend in backends]
        lines.append([row["workload"], row["precision"], *times, *ratios])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def bars(device: str, rows: list[Row]) -> Iterator[str]:
    """Each is drawn at a height of zero."""
    yield ""
    yield text(12, -3, device, 'font-weight="bold"')
    for row in rows:
        for backend in (name for name in COLOURS if name in row["ms"]):
            ratio = speedup(row, backend)
            start, end = sorted((position(1), position(ratio)))
            precision = "" if row["precision"] == "fp32" else f" {row['precision']}"
            label = row["workload"] + precision + ("" if backend == "cpu" else f", {backend}")
            yield (
                text(24, 0, label)
                + f'<rect x="{start}" y="2" width="{max(end - start, 1):.1f}" height="{ROW - 5}" '
                + f'fill="{COLOURS[backend]}"/>'
                + text(end + 6, 0, f"{ratio:.2f}× ({milliseconds(row['ms'][backend])} ms)")
            )


def chart(devices: dict[str, list[Row]]) -> Iterator[str]:
    lines = [line for device, rows in devices.items() for line in bars(device, rows)]
    bottom = ROW * len(lines) + 4
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 46}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="white"/>'
    )
    for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128):
        colour = "#777" if tick == 1 else "#eee"
        yield f'<path d="M{position(tick)} {2 * ROW}V{bottom}" stroke="{colour}"/>'
        yield text(position(tick), bottom, f"{tick}×", 'text-anchor="middle"')
    caption = "Speed of a training step, relative to PyTorch's fastest mode (right of 1× is faster)"
    yield text(WIDTH / 2, bottom + 22, caption, 'text-anchor="middle"')
    for number, line in enumerate(lines):
        yield f'<g transform="translate(0 {ROW * number})">{line}</g>'
    yield "</svg>"


def main() -> int:
    devices: dict[str, list[Row]] = {}
    for row in map(json.loads, (DOCS / "speed.jsonl").read_text().splitlines()):
        if "device" in row:
            rows = devices[row["device"]] = []
        else:
            rows.append(row)
    page = (DOCS / "performance.md").read_text()
    for device, rows in devices.items():
        mark = f"<!-- {device} -->\n"
        before, after = page.split(mark)
        page = before + mark + table(rows) + re.sub(r"\A(\|.*\n)*", "", after)
    made = {"performance.md": page, "speed.svg": "\n".join(chart(devices)) + "\n"}
    stale = [name for name, content in made.items() if (DOCS / name).read_text() != content]
    if "--check" in sys.argv:
        print(f"out of date: {', '.join(stale) or 'nothing'}")
        return len(stale)
    for name in stale:
        (DOCS / name).write_text(made[name])
    return 0


if __name__ == "__main__":
    sys.exit(main())
