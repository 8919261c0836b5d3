#!/usr/bin/env python3
"""Writes the tables of docs/performance.md, and docs/speed.svg, from docs/speed.jsonl.

In that file, a line {"device": ...} starts a device, and rows of `versus_pytorch.py --json` follow.
A table follows its mark, there or in README.md: <!-- DEVICE -->, <!-- DEVICE, targets --> or
<!-- DEVICE, memory -->. With --check, it writes nothing, and fails if a file is out of date.
"""

import json
import math
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

from cases import COLD_SECONDS, TARGETS, Case, Goal, Sizes

Row = dict[str, Any]

DOCS = Path(__file__).resolve().parents[2] / "docs"
SIDES = {"cpu": "nngrad", "vulkan": "Vulkan", "opencl": "OpenCL"}
MODES = {"eager": "PyTorch eager", "compile": "torch.compile", "graph": "CUDA graph"}
COLOURS = {"cpu": "#2b7bba", "vulkan": "#c8442f", "opencl": "#4d9a43"}
WIDTH, LEFT, RIGHT, ROW = 880, 310, 130, 19
LEAST, MOST = 0.25, 128.0  # the ends of the logarithmic axis


def position(ratio: float) -> float:
    share = math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 13}" {style}>{escape(words)}</text>'


def milliseconds(time: float) -> str:
    return f"{time:.0f}" if time >= 100 else f"{time:.3g}"


def case_of(row: Row) -> Case:
    return Case(row["workload"], row["precision"], Sizes(**row.get("sizes", {})))


def speedup(row: Row, backend: str, modes: Iterable[str] = MODES) -> float:
    """Against the fastest of the modes; 0 if a side is missing."""
    times = row.get("ms", {})
    theirs = min((times[mode] for mode in modes if mode in times), default=0)
    return float(theirs / times.get(backend, math.inf))


def markdown(heading: list[str], lines: Iterable[list[str]]) -> str:
    every = heading, ["---"] * len(heading), *lines
    return "".join(f"| {' | '.join(cells)} |\n" for cells in every)


def columns(rows: list[Row], field: str, names: dict[str, str]) -> list[str]:
    return [side for side in names if any(side in row.get(field, {}) for row in rows)]


def cells(row: Row, field: str, sides: list[str], show: Callable[[float], str]) -> list[str]:
    return [show(row[field][side]) if side in row.get(field, {}) else "" for side in sides]


def times_table(rows: list[Row]) -> str:
    sides, backends = columns(rows, "ms", SIDES | MODES), columns(rows, "ms", SIDES)
    heading = ["Workload", "Precision", *((SIDES | MODES)[side] for side in sides)]
    heading += [f"{SIDES[backend]}'s speed" for backend in backends]
    lines = []
    for row in rows:
        ratios = [speedup(row, backend) for backend in backends]
        lines.append([case_of(row).label, row["precision"], *cells(row, "ms", sides, milliseconds)])
        lines[-1] += [f"**{ratio:.2f}**" if ratio else "failed" for ratio in ratios]
    return markdown(heading, lines)


def rounded_down(ratio: float) -> str:
    """So that a shortfall never reads as its target."""
    return f"{math.floor(100 * ratio + 1e-9) / 100:.2f}"


def judge(speeds: dict[str, float], goal: Goal) -> tuple[list[str], list[str]]:
    """The cells for the speeds and the goal, and where they fall short of it."""
    mean = statistics.geometric_mean(speeds.values()) if all(speeds.values()) else 0
    reached = [rounded_down(speed) if speed else "none" for speed in speeds.values()]
    wanted = [f"{goal.each:g}"] if goal.each else []
    short = [
        f"{name} {rounded_down(speed) if speed else 'not measured'}"
        for name, speed in speeds.items()
        if speed < goal.each or not speed
    ]
    if goal.mean:
        wanted = [*(f"each {each}" for each in wanted), f"mean {goal.mean:g}"]
    if goal.mean and mean:
        reached.append(f"mean {rounded_down(mean)}")
        short += reached[-1:] if mean < goal.mean else []
    return [", ".join(reached), ", ".join(wanted)], short


def targets_table(rows: list[Row]) -> str:
    found = {case_of(row): row for row in rows}
    lines = []
    for target in TARGETS:
        first = target.cases[0]
        against = first.modes[:1]
        names = ", ".join(case.label for case in target.cases)
        line, shortfalls = [f"{names}; {first.precision}", MODES[against[0]]], []
        for title, backends, goal in (
            ("Faster backend", ("vulkan", "opencl"), target.faster_backend),
            ("Vulkan", ("vulkan",), target.vulkan),
        ):
            speeds = {}
            for case in target.cases:
                row = found.get(Case(case.name, case.precision, case.sizes), {})
                speeds[case.name] = max(speedup(row, backend, against) for backend in backends)
            judged, short = judge(speeds, goal)
            line += judged
            shortfalls += [f"{title}: {', '.join(short)}"] if short else []
        lines.append([*line, ". ".join(shortfalls) or "none"])
    heading = ["Workloads", "Against", "Faster backend", "Target", "Vulkan", "Target", "Shortfalls"]
    return markdown(heading, lines)


def memory_table(rows: list[Row]) -> str:
    names = SIDES | {"pytorch": "PyTorch"}
    holders, starters = columns(rows, "peak_bytes", names), columns(rows, "cold_ms", names)
    heading = ["Workload", "Precision", *(f"{names[side]}, MiB" for side in holders)]
    heading += [*(f"{names[side]}'s cold step, s" for side in starters), "Shortfalls"]
    lines = []
    for row in rows:
        peaks, colds = row.get("peak_bytes", {}), row.get("cold_ms", {})
        most = peaks.get("pytorch", math.inf)
        short = [f"{SIDES[side]}'s memory" for side in SIDES if peaks.get(side, 0) >= most]
        short += [
            f"{SIDES[side]}'s start" for side, ms in colds.items() if ms >= 1e3 * COLD_SECONDS
        ]
        line = [case_of(row).label, row["precision"]]
        line += cells(row, "peak_bytes", holders, lambda peak: f"{peak / 2**20:,.1f}")
        line += cells(row, "cold_ms", starters, lambda ms: f"{ms / 1e3:.1f}")
        lines.append([*line, ", ".join(short) or "none"])
    return markdown(heading, lines)


TABLES = {"": times_table, ", targets": targets_table, ", memory": memory_table}


def with_tables(page: str, devices: dict[str, list[Row]]) -> str:
    for device, rows in devices.items():
        for suffix, table in TABLES.items():
            before, mark, after = page.partition(f"<!-- {device}{suffix} -->\n")
            if mark:
                page = before + mark + table(rows) + re.sub(r"\A(\|.*\n)*", "", after)
    return page


def bars(device: str, rows: list[Row]) -> Iterator[str]:
    """Each is drawn at a height of zero."""
    yield ""
    yield text(12, -3, device, 'font-weight="bold"')
    for row in rows:
        for backend in (name for name in COLOURS if speedup(row, name)):
            ratio = speedup(row, backend)
            start, end = sorted((position(1), position(ratio)))
            precision = "" if row["precision"] == "fp32" else f" {row['precision']}"
            label = case_of(row).label + precision + ("" if backend == "cpu" else f", {backend}")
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
    pages = "performance.md", "../README.md"
    made = {name: with_tables((DOCS / name).read_text(), devices) for name in pages}
    made["speed.svg"] = "\n".join(chart(devices)) + "\n"
    for device in devices:
        if f"<!-- {device} -->\n" not in made["performance.md"]:
            sys.exit(f"performance.md has no line <!-- {device} -->")
    stale = [name for name, content in made.items() if (DOCS / name).read_text() != content]
    if "--check" in sys.argv:
        print(f"out of date: {', '.join(stale) or 'nothing'}")
        return len(stale)
    for name in stale:
        (DOCS / name).write_text(made[name])
    return 0


if __name__ == "__main__":
    sys.exit(main())
