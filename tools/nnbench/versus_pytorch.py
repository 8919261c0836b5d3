#!/usr/bin/env python3
"""Times nnbench and PyTorch in turn, and prints how many times faster nngrad is.

It first checks that both give the same losses from the same weights and batch. Run it with a
Python that has PyTorch, while nothing else runs:

    versus_pytorch.py --mode eager,compile
    versus_pytorch.py --backend vulkan,opencl --device cuda --mode eager,graph cnn matmul:64x64x64
"""

import argparse
import gc
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_workloads import WORKLOADS, Sizes, Training, make_step, sizes_for

Step = Callable[[], torch.Tensor]
Row = dict[str, Any]

# Of each loss, relative. Later steps differ more: Adam magnifies rounding in small gradients.
TOLERANCES = {"fp32": (1e-4, 2e-3, 5e-3), "bf16": (2e-2, 5e-2, 5e-2)}
DTYPES = {"f32": torch.float32, "i32": torch.int32, "i64": torch.int64}
MATMUL_SIDES = (64, 128, 256, 512, 1024, 2048)


def nnbench(args: argparse.Namespace, backend: str, *words: str) -> str:
    command = [str(args.nnbench), "--json", "--precision", args.precision, *words]
    environment = {**os.environ, "NN_BACKEND": backend, "NN_THREADS": str(args.threads)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr.strip() or f"nnbench ended with {result.returncode}")
    return result.stdout


def size_options(sizes: Sizes) -> list[str]:
    return [f"--{name}={size}" for name, size in vars(sizes).items() if size]


def read_export(path: Path) -> dict[str, torch.Tensor]:
    tensors = {}
    with path.open("rb") as file:
        while line := file.readline():
            name, dtype_name, *words = line.decode().split()
            dtype, shape = DTYPES[dtype_name], [int(word) for word in words]
            data = bytearray(file.read(math.prod(shape) * dtype.itemsize))
            values = torch.frombuffer(data, dtype=dtype).reshape(shape)
            tensors[name] = values if dtype.is_floating_point else values.long()
    return tensors


def build(name: str, sizes: Sizes) -> Training:
    torch.manual_seed(0)
    return WORKLOADS[name][0](sizes)


def check_losses(args: argparse.Namespace, backend: str, name: str, sizes: Sizes) -> float:
    """The largest relative difference. Raises an error if the two do different work."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "export"
        nnbench(args, backend, "--export", str(path), *size_options(sizes), name)
        tensors = read_export(path)
    work = build(name, sizes)
    ours, work.x, work.y = tensors.pop("losses").tolist(), tensors.pop("x"), tensors.pop("y")
    work.model.load_state_dict(tensors)
    step = make_step(work, args.device, args.precision, "eager")
    theirs = [step().item() for _ in ours]
    differences = [abs(a - b) / abs(b) for a, b in zip(ours, theirs, strict=True)]
    if not all(map(float.__le__, differences, TOLERANCES[args.precision])):
        raise RuntimeError(f"the losses differ: {ours} here, {theirs} in PyTorch")
    return float(max(differences))


def median_ms(step: Step, args: argparse.Namespace) -> float:
    """Times as nnbench does."""

    def mean_of(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if args.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    mean_of(3)
    count = max(1, int(args.seconds / 7 / mean_of(2)))
    return 1e3 * statistics.median(mean_of(count) for _ in range(7))


def pytorch_steps(args: argparse.Namespace, name: str, sizes: Sizes, row: Row) -> dict[str, Step]:
    """A step for each mode that works."""
    if name.startswith("matmul:"):
        rows, inner, columns = map(int, name.removeprefix("matmul:").split("x"))
        dtype = torch.float32 if args.precision == "fp32" else torch.bfloat16
        a = torch.rand(rows, inner, dtype=dtype, device=args.device)
        b = torch.rand(inner, columns, dtype=dtype, device=args.device)
        return {"eager": lambda: a @ b}
    steps = {}
    for mode in args.mode.split(","):
        try:
            step = make_step(build(name, sizes), args.device, args.precision, mode)
            step()
            steps[mode] = step
        except RuntimeError as error:
            row["errors"][mode] = str(error).strip().splitlines()[0][:120]
    return steps


def print_own_peak(args: argparse.Namespace, name: str, sizes: Sizes) -> None:
    """Of a few eager steps: resident memory on the CPU, and else the device's."""
    step = make_step(build(name, sizes), args.device, args.precision, "eager")
    for _ in range(3):
        step()
    if args.device == "cuda":
        print(torch.cuda.max_memory_reserved())
    else:
        print(1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))


def pytorch_peak(args: argparse.Namespace, name: str, sizes: Sizes) -> int:
    options = [f"--{key}={vars(args)[key]}" for key in ("device", "precision", "threads")]
    command = [sys.executable, __file__, "--own-peak", *options, *size_options(sizes), name]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


def compare(args: argparse.Namespace, name: str, sizes: Sizes) -> Row:
    row: Row = {"workload": name, "precision": args.precision, "threads": args.threads}
    row |= {"errors": {}, "loss_difference": {}, "peak_bytes": {}}
    backends = args.backend.split(",")
    for backend in backends if name in WORKLOADS and not args.no_check else []:
        try:
            row["loss_difference"][backend] = check_losses(args, backend, name, sizes)
        except RuntimeError as error:
            row["errors"][backend] = str(error)
    if args.memory and name in WORKLOADS:
        row["peak_bytes"]["pytorch"] = pytorch_peak(args, name, sizes)
    steps = pytorch_steps(args, name, sizes, row) if args.rounds else {}
    times: dict[str, list[float]] = {}
    for _ in range(args.rounds):
        for backend in (each for each in backends if each not in row["errors"]):
            words = [f"--seconds={args.seconds}", *size_options(sizes), name]
            try:
                result = json.loads(nnbench(args, backend, *words))
            except RuntimeError as error:
                row["errors"][backend] = str(error)
                continue
            times.setdefault(backend, []).append(result["ms"])
            peak = result["peak_bytes" if args.device == "cuda" else "resident_bytes"]
            row["peak_bytes"][backend] = peak
        for mode, step in steps.items():
            times.setdefault(mode, []).append(median_ms(step, args))
    row["ms"] = {side: statistics.median(values) for side, values in times.items()}
    best = min((row["ms"][mode] for mode in steps), default=0)
    row["speedup"] = {side: best / ms for side, ms in row["ms"].items() if side in backends}
    return row


def describe(row: Row) -> str:
    parts = [f"{side} {ms:.4g} ms" for side, ms in row["ms"].items()]
    parts += [f"{side} {ratio:.2f}x as fast" for side, ratio in row["speedup"].items()]
    parts += [f"{side} {peak / 2**20:.0f} MiB" for side, peak in row["peak_bytes"].items()]
    if row["loss_difference"]:
        parts.append(f"losses within {max(row['loss_difference'].values()):.1e}")
    parts += [f"{side} failed: {error}" for side, error in row["errors"].items()]
    return f"{row['workload']:<12} " + ", ".join(parts)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}, matmul[:MxKxN]")
    add("--nnbench", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/nnbench")
    add("--backend", default="cpu", help="nngrad's; several with commas")
    add("--device", default="cpu", choices=("cpu", "cuda"), help="PyTorch's")
    add("--mode", default="eager", help="PyTorch's: eager, compile, graph; the fastest counts")
    add("--precision", default="fp32", choices=list(TOLERANCES))
    add("--threads", type=int, default=torch.get_num_threads(), help="on both sides")
    add("--seconds", type=float, default=1.0, help="for each side in each round")
    add("--rounds", type=int, default=3, help="0 only checks the losses")
    for size in vars(Sizes()):
        add(f"--{size}", type=int, default=0, help="as in nnbench")
    add("--memory", action="store_true", help="also measure PyTorch's peak, in a new process")
    add("--no-check", action="store_true", help="do not compare the losses")
    add("--json", action="store_true")
    add("--own-peak", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if "matmul" in args.names:
        args.names.remove("matmul")
        args.names += [f"matmul:{side}x{side}x{side}" for side in MATMUL_SIDES]
    for name in args.names:
        if name not in WORKLOADS and not name.startswith("matmul:"):
            parser.error(f"there is no workload {name!r}")
    if not set(args.mode.split(",")) <= {"eager", "compile", "graph"}:
        parser.error(f"{args.mode!r} is no list of modes")
    if not args.nnbench.is_file() and not args.own_peak:
        parser.error(f"{args.nnbench} is not there: build it, or give --nnbench")
    return args


def main() -> int:
    args = parse_arguments()
    torch.set_num_threads(args.threads)
    asked = Sizes(args.batch, args.width, args.depth, args.length)
    if args.own_peak:
        print_own_peak(args, args.names[0], sizes_for(args.names[0], args.device, asked))
        return 0
    if not args.json:
        print(f"PyTorch {torch.__version__} on {args.device}, {args.threads} threads")
    failed = False
    for name in args.names or WORKLOADS:
        sizes = sizes_for(name, args.device, asked) if name in WORKLOADS else Sizes()
        row = compare(args, name, sizes)
        print(json.dumps(row) if args.json else describe(row), flush=True)
        failed |= any(backend in row["errors"] for backend in args.backend.split(","))
        gc.collect()
        torch.cuda.empty_cache()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
