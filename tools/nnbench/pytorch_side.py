"""PyTorch's side of a comparison. versus_pytorch.py calls it in a process of its own."""

import contextlib
import gc
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from cases import Case, Sizes
from pytorch_models import build_model, export_model, model_sizes
from pytorch_workloads import WORKLOADS, Training, make_step, sizes_for
from torch._inductor import config as inductor

Step = Callable[[], torch.Tensor]

# Of each loss, relative. Later steps differ more: Adam magnifies rounding in small gradients.
TOLERANCES = {"fp32": (1e-4, 2e-3, 5e-3), "tf32": (3e-3, 1e-2, 1e-2), "bf16": (2e-2, 5e-2, 5e-2)}
DTYPES = {"f32": torch.float32, "i32": torch.int32, "i64": torch.int64}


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


class Side:
    def __init__(self, device: str, threads: int) -> None:
        self.device = device
        self.steps: dict[str, Step] = {}  # of the current case, by mode
        torch.set_num_threads(threads)
        inductor.autotune_local_cache = False  # what `precompile` tunes, it tunes on a busy GPU

    def version(self) -> str:
        return str(torch.__version__)

    def start(self, cases: list[Case]) -> None:
        """Loads the libraries that the cases need."""
        if self.device == "cuda":
            self.peak_bytes(Case("cnn", "bf16", Sizes(batch=2)))
        for name in {case.name for case in cases if case.is_model}:
            # A failure shows again when the case is timed.
            with contextlib.suppress(Exception), torch.device("meta"):
                build_model(name, self.sizes(Case(name, "fp32")))

    def sizes(self, case: Case) -> Sizes:
        if case.is_product:
            return Sizes()
        return (model_sizes if case.is_model else sizes_for)(case.name, self.device, case.sizes)

    def build(self, case: Case) -> Training:
        torch.manual_seed(0)
        with torch.device(self.device):
            if case.is_model:
                return build_model(case.name, self.sizes(case))
            return WORKLOADS[case.name][0](self.sizes(case))

    def export(self, case: Case, path: Path) -> None:
        export_model(case.name, self.sizes(case), path)

    def precompile(self, case: Case) -> None:
        """Fills torch.compile's cache."""
        self.prepare(case, "compile")

    def loss_difference(self, case: Case, path: Path) -> float:
        """The largest, relative, from what nnbench exported. Raises an error if it is large."""
        tensors = read_export(path)
        work = self.build(case)
        ours, work.x, work.y = tensors.pop("losses").tolist(), tensors.pop("x"), tensors.pop("y")
        work.model.load_state_dict(tensors)
        step = make_step(work, self.device, case.precision, "eager")
        theirs = [step().item() for _ in ours]
        differences = [abs(a - b) / abs(b) for a, b in zip(ours, theirs, strict=True)]
        if not all(map(float.__le__, differences, TOLERANCES[case.precision])):
            raise RuntimeError(f"the losses differ: {ours} here, {theirs} in PyTorch")
        return float(max(differences))

    def forget(self) -> None:
        self.steps.clear()
        torch.compiler.reset()
        gc.collect()
        if torch.cuda.is_initialized():
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()

    def peak_bytes(self, case: Case) -> int:
        """Of two eager steps: what a GPU's allocator hands out, or else resident memory."""
        self.forget()
        gpu = self.device == "cuda"
        if gpu:
            torch.cuda.reset_peak_memory_stats()
        earlier = torch.cuda.memory_allocated() if gpu else 0
        step = make_step(self.build(case), self.device, case.precision, "eager")
        step()
        step()
        if gpu:
            return int(torch.cuda.max_memory_allocated() - earlier)
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    def product(self, case: Case) -> Step:
        rows, inner, columns = map(int, case.name.removeprefix("matmul:").split("x"))
        torch.backends.cuda.matmul.allow_tf32 = case.precision == "tf32"
        dtype = torch.bfloat16 if case.precision == "bf16" else torch.float32
        a = torch.rand(rows, inner, dtype=dtype, device=self.device)
        b = torch.rand(inner, columns, dtype=dtype, device=self.device)
        return lambda: a @ b

    def prepare(self, case: Case, mode: str) -> None:
        if case.is_product:
            self.steps[mode] = self.product(case)
        else:
            self.steps[mode] = make_step(self.build(case), self.device, case.precision, mode)
        self.mean_seconds(mode, 1)

    def mean_seconds(self, mode: str, count: int) -> float:
        step = self.steps[mode]
        start = time.perf_counter()
        for _ in range(count):
            step()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    def median_ms(self, case: Case, mode: str, seconds: float) -> float:
        """Times as nnbench does."""
        if mode not in self.steps:
            self.prepare(case, mode)
        self.mean_seconds(mode, 3)
        count = max(1, int(seconds / 7 / self.mean_seconds(mode, 2)))
        return 1e3 * statistics.median(self.mean_seconds(mode, count) for _ in range(7))
