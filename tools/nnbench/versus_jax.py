#!/usr/bin/env python3
"""Times nnbench's ode workload and the same step in JAX, in turn, on the CPU.

It first checks that both give the same losses from the same weights and batch. Run it with a Python
that has JAX, while nothing else runs. JAX takes every core that the process may use, so give both
sides fewer with taskset.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from cases import Case, Sizes
from jax import lax, numpy as jnp
from versus_pytorch import CORES, nnbench

Tensors = dict[str, Any]
Step = Callable[[], float]

TOLERANCE = 1e-4  # of each loss, relative
RATE, DECAY, EPSILON, BETAS = 1e-4, 1e-2, 1e-8, (0.9, 0.999)  # AdamW's, as in nnbench


def read_export(path: Path) -> Tensors:
    tensors = {}
    with path.open("rb") as file:
        while line := file.readline():
            name, _, *words = line.decode().split()
            shape = [int(word) for word in words]
            data = np.frombuffer(file.read(4 * math.prod(shape)), np.float32)
            tensors[name] = jnp.asarray(data.reshape(shape))
    return tensors


def miss(weights: Tensors, batch: Tensors, steps: int, recompute: bool) -> jax.Array:
    def field(y: jax.Array) -> jax.Array:
        hidden = jnp.tanh(y @ weights["field.0.weight"].T + weights["field.0.bias"])
        return hidden @ weights["field.2.weight"].T + weights["field.2.bias"]

    def runge_kutta(y: jax.Array, _: None) -> tuple[jax.Array, None]:
        h = 1 / steps
        k1 = field(y)
        k2 = field(y + h / 2 * k1)
        k3 = field(y + h / 2 * k2)
        k4 = field(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    body = jax.checkpoint(runge_kutta, prevent_cse=False) if recompute else runge_kutta
    last, _ = lax.scan(body, batch["x"], length=steps)
    return jnp.mean(jnp.square(last - batch["y"]))


def train(state: Tensors, batch: Tensors, steps: int, recompute: bool) -> tuple[Tensors, jax.Array]:
    loss, gradients = jax.value_and_grad(miss)(state["weights"], batch, steps, recompute)
    count = state["count"] + 1
    new: Tensors = {"count": count, "weights": {}, "means": {}, "squares": {}}
    for name, gradient in gradients.items():
        mean = BETAS[0] * state["means"][name] + (1 - BETAS[0]) * gradient
        square = BETAS[1] * state["squares"][name] + (1 - BETAS[1]) * gradient**2
        scale = jnp.sqrt(square / (1 - BETAS[1] ** count)) + EPSILON
        change = mean / (1 - BETAS[0] ** count) / scale + DECAY * state["weights"][name]
        new["weights"][name] = state["weights"][name] - RATE * change
        new["means"][name], new["squares"][name] = mean, square
    return new, loss


def make_step(tensors: Tensors, steps: int, recompute: bool) -> Step:
    weights = {name: value for name, value in tensors.items() if name.startswith("field.")}
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state = {"count": jnp.zeros(()), "weights": weights, "means": zeros, "squares": zeros}
    compiled = jax.jit(partial(train, steps=steps, recompute=recompute))

    def step() -> float:
        nonlocal state
        state, loss = compiled(state, {"x": tensors["x"], "y": tensors["y"]})
        return float(loss)

    return step


def mean_ms(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return 1e3 * (time.perf_counter() - start) / count


def median_ms(step: Step, seconds: float) -> float:
    """Times as nnbench does."""
    count = max(1, int(1e3 * seconds / 7 / mean_ms(step, 1)))
    return statistics.median(mean_ms(step, count) for _ in range(7))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--nnbench", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/nnbench")
    add("--seconds", type=float, default=1.0, help="for each side in each round")
    add("--rounds", type=int, default=3, help="0 only checks the losses")
    add("--batch", type=int, default=0, help="as in nnbench")
    add("--width", type=int, default=0, help="as in nnbench")
    add("--length", type=int, default=10000, help="steps of the integrator")
    parser.set_defaults(threads=CORES, timeout=600)
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    jax.config.update("jax_platforms", "cpu")
    case = Case("ode", "fp32", Sizes(batch=args.batch, width=args.width, length=args.length))
    with tempfile.TemporaryDirectory() as folder:
        nnbench(args, "cpu", case, f"--export={folder}/export")
        tensors = read_export(Path(folder, "export"))
    steps = {
        "scan": make_step(tensors, args.length, recompute=False),
        "scan with checkpoint": make_step(tensors, args.length, recompute=True),
    }
    ours = tensors["losses"].tolist()
    for name, step in steps.items():
        theirs = [step() for _ in ours]
        if not np.allclose(ours, theirs, rtol=TOLERANCE, atol=0):
            print(f"the losses differ: {ours} here, {theirs} in JAX's {name}", file=sys.stderr)
            return 1
    print(f"JAX {jax.__version__}, {CORES} threads: the losses agree")
    times: dict[str, list[float]] = {name: [] for name in ("nngrad", *steps)}
    for _ in range(args.rounds):
        result = json.loads(nnbench(args, "cpu", case, f"--seconds={args.seconds}"))
        times["nngrad"].append(result["ms"])
        for name, step in steps.items():
            times[name].append(median_ms(step, args.seconds))
    if args.rounds:
        medians = {name: statistics.median(each) for name, each in times.items()}
        ratio = min(medians[name] for name in steps) / medians["nngrad"]
        print(", ".join(f"{name} {ms:.4g} ms" for name, ms in medians.items()), end="")
        print(f", nngrad {ratio:.2f}x as fast in {result['resident_bytes'] / 2**20:.0f} MiB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
