#!/usr/bin/env python3
"""Times a training step of six models on PyTorch's own device, and on the device "nngrad".

The step is the same Python on both. On ours it runs unchanged, and then captured by
nngrad.torch.compile. Times are milliseconds, and a speed is PyTorch's time divided by ours.
"""

import argparse
import copy
import importlib
import json
import multiprocessing
import time
from collections.abc import Callable

import torch
from cases import MODELS, Sizes
from pytorch_models import build_model, model_sizes
from pytorch_workloads import Training

WARM_UP_STEPS = 5

Step = Callable[[], object]


def make_step(job: Training, device: str, is_bf16: bool) -> Step:
    model = copy.deepcopy(job.model).to(device).train()
    x, y = job.x.to(device), job.y.to(device)
    if x.dim() == 4:
        model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=is_bf16):
            loss = job.loss(model, x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def milliseconds(step: Step, device: str, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.get_device_module(device).synchronize()
    return 1e3 * (time.perf_counter() - start) / count


def measure(step: Step, device: str, seconds: float) -> float:
    milliseconds(step, device, WARM_UP_STEPS)
    count = max(3, round(1e3 * seconds / milliseconds(step, device, 2)))
    return milliseconds(step, device, count)


def time_model(name: str, device: str, options: argparse.Namespace) -> list[float]:
    """On our device, unchanged and captured."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    job = build_model(name, model_sizes(name, options.device, Sizes(options.batch)))
    steps = [make_step(job, device, options.precision == "bf16")]
    if device == "nngrad":
        steps.append(importlib.import_module("nngrad.torch").compile(steps[0]))
    return [measure(step, device, options.seconds) for step in steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="bert, llama, or any of timm's")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="PyTorch's own")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--batch", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=1, help="for each of the three")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    # CUDA cannot train in a process that has our device, so PyTorch's own gets another.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        theirs = [
            pool.apply(time_model, (name, options.device, options)) for name in options.models
        ]
    importlib.import_module("nngrad.torch")
    if not options.json:
        print(f"PyTorch {torch.__version__} on {options.device}; {torch.nngrad.get_device_name()}")
        print("| Model | PyTorch | Unchanged | Captured | Unchanged speed | Captured speed |")
        print("|---" * 6 + "|")
    for name, (own,) in zip(options.models, theirs, strict=True):
        ours = time_model(name, "nngrad", options)
        times = dict(zip(["pytorch", "unchanged", "captured"], [own, *ours], strict=True))
        cells = [f"{ms:.2f}" for ms in times.values()] + [f"{own / ms:.2f}" for ms in ours]
        row = (
            json.dumps({"model": name} | times)
            if options.json
            else f"| {name} | {' | '.join(cells)} |"
        )
        print(row, flush=True)


if __name__ == "__main__":
    main()
