#!/usr/bin/env python3
"""The tables of report.py own up to every shortfall."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools/nnbench"))
from report import memory_table, targets_table


def row(workload, precision, sizes=None, **ms):
    return {"workload": workload, "precision": precision, "sizes": sizes or {}, "ms": ms}


def expect(table, *parts):
    for part in parts:
        assert part in table, f"{part!r} is not in\n{table}"


SMALL = "linear", "mlp", "cnn", "pinn", "lstm"
expect(
    targets_table(
        [
            row("resnet18", "bf16", vulkan=10, opencl=8, compile=8, graph=4),
            row("gpt2", "bf16", vulkan=20, opencl=10, compile=8.999),
            row("mlp", "fp32", {"batch": 1000, "width": 1000}, vulkan=1, graph=1.2),
            *(row(name, "fp32", vulkan=1, opencl=0.25, graph=1) for name in SMALL),
            row("gpt_small", "fp32", vulkan=1, opencl=32, graph=64),
        ]
    ),
    "| 1.00, 0.89 | 0.9 | 0.80, 0.44 | 0.7 | Faster backend: gpt2 0.89. Vulkan: gpt2 0.44 |",
    "| 1.20 | 1.2 | 1.20 | 1 | none |",
    "64.00, mean 6.34 | mean 2.2 |",
    "| mean 2.2 | Vulkan: mean 2.00 |",
    "Vulkan: resnet18 not measured, gpt2 not measured |",
)

peaks = {"vulkan": 2**20, "opencl": 3 * 2**20, "pytorch": 2 * 2**20}
expect(
    memory_table([row("bert", "bf16") | {"peak_bytes": peaks, "cold_ms": {"vulkan": 9000}}]),
    "| bert | bf16 | 1.0 | 3.0 | 2.0 | 9.0 | OpenCL's memory, Vulkan's start |",
)
