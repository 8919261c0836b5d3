#!/usr/bin/env python3
"""Times nnbench and PyTorch in turn, and prints how many times faster nngrad is.

For nnbench's own workloads, it first checks that both give the same losses from the same weights
and batch. Run it with a Python that has PyTorch, while nothing else runs:

    versus_pytorch.py --mode eager,compile
    versus_pytorch.py --backend vulkan,opencl --device cuda --mode graph cnn convnext_tiny bert
    versus_pytorch.py --backend vulkan,opencl --device cuda --targets --memory --cold all
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from cases import LARGE_WORKLOADS, SMALL_WORKLOADS, TARGETS, Case, Sizes

Row = dict[str, Any]

MATMUL_SIDES = (64, 128, 256, 512, 1024, 2048)
# nngrad's cache and the drivers' own.
CACHES = ("NN_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
CORES = len(os.sched_getaffinity(0))


def end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)


def serve(pipe: Connection, device: str, threads: int) -> None:
    """Answers each call with an error and a result, one of which is None."""
    os.setpgid(0, 0)  # so that its compilers end with it
    threading.Thread(target=end_with_parent, daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    warnings.simplefilter("ignore")
    from pytorch_side import Side

    side = Side(device, threads)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send((None, getattr(side, method)(*arguments)))
            except Exception as error:
                pipe.send((f"{type(error).__name__}: {error}".strip().splitlines()[0][:200], None))


class Pytorch:
    """A process with a pytorch_side.Side. An error may spoil its GPU, so it then starts anew."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.process: multiprocessing.process.BaseProcess | None = None

    def call(self, method: str, *arguments: object) -> Any:  # noqa: ANN401
        if not self.process:
            self.pipe, other_end = multiprocessing.Pipe()
            settings = other_end, self.args.device, self.args.threads
            self.process = multiprocessing.get_context("spawn").Process(target=serve, args=settings)
            self.process.start()
            other_end.close()
        try:
            self.pipe.send((method, arguments))
            answered = self.pipe.poll(self.args.timeout)
            error, result = self.pipe.recv() if answered else ("it took over --timeout", None)
        except (EOFError, OSError):
            error = "PyTorch's process ended"
        if error:
            self.close()
            raise RuntimeError(error)
        return result

    def close(self) -> None:
        if self.process and self.process.pid:
            self.pipe.close()
            self.process.join(2)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join()
        self.process = None


def onnx_path(args: argparse.Namespace, case: Case) -> Path:
    return Path(args.models, f"{case.name}.onnx")


def nnbench(
    args: argparse.Namespace, backend: str, case: Case, *words: str, cache: str = ""
) -> str:
    sizes = replace(case.sizes, width=0, depth=0) if case.is_model else case.sizes
    command = [str(args.nnbench), "--json", f"--precision={case.precision}", *words]
    command += [f"--{name}={size}" for name, size in sizes.given().items()]
    command.append(str(onnx_path(args, case)) if case.is_model else case.name)
    environment = {**os.environ, "NN_BACKEND": backend, "NN_THREADS": str(args.threads)}
    environment |= dict.fromkeys(CACHES if cache else (), cache)
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, timeout=args.timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError("it took over --timeout") from None
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip() or f"nnbench ended with {done.returncode}")
    return done.stdout.decode()


# ---- What need not be timed, side by side --------------------------------------------------------


def call_apart(args: argparse.Namespace, method: str, *arguments: object) -> None:
    """A failure shows again when the case is timed."""
    with contextlib.closing(Pytorch(args)) as helper:
        try:
            helper.call(method, *arguments)
        except RuntimeError as error:
            print(f"{method} failed: {error}", file=sys.stderr)


def prepare(args: argparse.Namespace, cases: list[Case], cold: list[Case], torch: Pytorch) -> None:
    """Exports the models, and fills both sides' caches of kernels."""
    gpus = [backend for backend in args.backend if backend != "cpu" and args.rounds]
    # Each keeps several cores busy, and may need a tenth of a large GPU's memory.
    with ThreadPoolExecutor(args.jobs) as ours, ThreadPoolExecutor(args.jobs + 1) as theirs:
        theirs.submit(torch.call, "start", cases)
        for case in cases:
            if "compile" in case.modes and args.rounds and args.device == "cuda":
                theirs.submit(call_apart, args, "precompile", case)
        exports = {
            case: theirs.submit(call_apart, args, "export", case, onnx_path(args, case))
            for case in cases
            if case.is_model and not onnx_path(args, case).exists()
        }
        for case in sorted(cases, key=exports.__contains__):
            if case in exports:
                exports[case].result()
            for backend in gpus if case not in cold else ():
                ours.submit(nnbench, args, backend, case, "--seconds=0")


# ---- One case, in turn ---------------------------------------------------------------------------


@contextlib.contextmanager
def noting_errors(row: Row, side: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        row["errors"][side] = str(error)


def check_losses(args: argparse.Namespace, backend: str, case: Case, torch: Pytorch) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "export")
        nnbench(args, backend, case, f"--export={path}")
        return float(torch.call("loss_difference", case, path))


def time_ours(args: argparse.Namespace, backend: str, case: Case, row: Row, cold: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        cache = folder if cold else ""
        result = json.loads(nnbench(args, backend, case, f"--seconds={args.seconds}", cache=cache))
    if cold:
        row["cold_ms"][backend] = result["first_step_ms"]
    row["peak_bytes"][backend] = result["peak_bytes" if args.device == "cuda" else "resident_bytes"]
    return float(result["ms"])


def compare(args: argparse.Namespace, asked: Case, cold: bool, torch: Pytorch) -> Row:
    row: Row = {"workload": asked.name, "precision": asked.precision, "sizes": asked.sizes.given()}
    row |= {"errors": {}, "loss_difference": {}, "peak_bytes": {}, "cold_ms": {}}
    case = asked
    with noting_errors(row, "pytorch"):
        if args.memory and args.device == "cpu":
            torch.close()  # a process's peak never falls
        case = replace(asked, sizes=torch.call("sizes", asked))
        if args.memory and not case.is_product:
            row["peak_bytes"]["pytorch"] = torch.call("peak_bytes", case)
    for backend in () if args.no_check or case.is_model or case.is_product else args.backend:
        with noting_errors(row, backend):
            row["loss_difference"][backend] = check_losses(args, backend, case, torch)
    times: dict[str, list[float]] = {}
    for turn in range(args.rounds):
        for side in (each for each in (*args.backend, *case.modes) if each not in row["errors"]):
            with noting_errors(row, side):
                if side in case.modes:
                    ms = torch.call("median_ms", case, side, args.seconds)
                else:
                    ms = time_ours(args, side, case, row, cold and turn == 0)
                times.setdefault(side, []).append(ms)
    with noting_errors(row, "pytorch"):
        torch.call("forget")
    row["ms"] = {side: float(f"{statistics.median(each):.4g}") for side, each in times.items()}
    return row


def describe(case: Case, row: Row) -> str:
    times = row["ms"]
    parts = [f"{side} {ms:.4g} ms" for side, ms in times.items()]
    if best := min((times[mode] for mode in case.modes if mode in times), default=0):
        ours = (side for side in times if side not in case.modes)
        parts += [f"{side} {best / times[side]:.2f}x as fast" for side in ours]
    parts += [f"{side} {peak / 2**20:.0f} MiB" for side, peak in row["peak_bytes"].items()]
    parts += [f"{side} starts in {ms / 1e3:.1f} s" for side, ms in row["cold_ms"].items()]
    if row["loss_difference"]:
        parts.append(f"losses within {max(row['loss_difference'].values()):.1e}")
    parts += [f"{side} failed: {error}" for side, error in row["errors"].items()]
    return f"{case.label:<12} {case.precision}: " + ", ".join(parts)


# ---- The command line ----------------------------------------------------------------------------


def commas(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help="nnbench's, bert, llama, or a model of timm")
    add("--targets", action="store_true", help="the cases of cases.py; names choose among them")
    add("--nnbench", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/nnbench")
    add("--models", metavar="FOLDER", help="of NAME.onnx files; missing ones are exported there")
    add("--backend", type=commas, default="cpu", help="nngrad's; several with commas")
    add("--device", default="cpu", choices=("cpu", "cuda"), help="PyTorch's")
    add("--mode", type=commas, help="PyTorch's: eager (default), compile, graph; the best counts")
    add("--precision", choices=("fp32", "tf32", "bf16"), help="default: fp32")
    add("--threads", type=int, default=CORES, help="on both sides")
    add("--seconds", type=float, default=1.0, help="for each side in each round")
    add("--rounds", type=int, default=3, help="0 only checks the losses")
    for size in vars(Sizes()):
        add(f"--{size}", type=int, default=0, help="as in nnbench")
    add("--memory", action="store_true", help="also measure PyTorch's peak")
    add("--cold", type=commas, default=(), help="workloads to start with empty caches, or all")
    add("--no-check", action="store_true", help="do not compare the losses")
    add("--jobs", type=int, default=min(max(1, CORES // 3), 5), help="that compile side by side")
    add("--timeout", type=float, default=600, help="seconds after which a side counts as failed")
    add("--json", action="store_true", help="print JSON, and the usual lines on stderr")
    args = parser.parse_args()
    if "matmul" in args.names:
        args.names.remove("matmul")
        args.names += [f"matmul:{side}x{side}x{side}" for side in MATMUL_SIDES]
    if not set(args.mode or ()) <= {"eager", "compile", "graph"}:
        parser.error(f"{','.join(args.mode)!r} is no list of modes")
    if not args.nnbench.is_file():
        parser.error(f"{args.nnbench} is not there: build it, or give --nnbench")
    if not chosen_cases(args):
        parser.error("no target has such a workload")
    return args


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    if args.targets:
        cases = [case for target in TARGETS for case in target.cases]
        cases = [case for case in cases if case.name in (args.names or [case.name])]
        cases = [case for case in cases if args.precision in (None, case.precision)]
    else:
        names = args.names or SMALL_WORKLOADS + LARGE_WORKLOADS
        cases = [Case(name, args.precision or "fp32", modes=("eager",)) for name in names]
    asked = Sizes(args.batch, args.width, args.depth, args.length)
    return [
        case
        if case.is_product
        else replace(case, sizes=asked.filled_from(case.sizes), modes=args.mode or case.modes)
        for case in cases
    ]


def main() -> int:
    args = parse_arguments()
    cases = chosen_cases(args)
    first_of_name = {case.name: case for case in reversed(cases)}
    cold = (
        cases if "all" in args.cold else [c for c in first_of_name.values() if c.name in args.cold]
    )
    notes = sys.stderr if args.json else sys.stdout
    start = time.monotonic()
    failed = False
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Pytorch(args)) as torch:
        args.models = args.models or folder
        Path(args.models).mkdir(parents=True, exist_ok=True)
        prepare(args, cases, cold, torch)
        print(f"prepared in {time.monotonic() - start:.0f} s", file=notes)
        print(
            f"PyTorch {torch.call('version')} on {args.device}, {args.threads} threads", file=notes
        )
        for case in cases:
            row = compare(args, case, case in cold, torch)
            print(describe(case, row), file=notes, flush=True)
            if args.json:
                print(json.dumps({key: value for key, value in row.items() if value}), flush=True)
            failed |= any(backend in row["errors"] for backend in args.backend)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
