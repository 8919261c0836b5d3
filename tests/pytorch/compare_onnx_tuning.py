"""Holds the fine-tuning of exported models to PyTorch's, and their batches to single samples."""

import argparse
import contextlib
import io
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from binding import Context
from compare_onnx import TOLERANCE, compare, errors, forward, runtime_output
from onnx_tuned_models import MODELS

STEPS, RATE, BATCH = 30, 1e-3, 2
# AdamW turns a gradient that is only rounding, as a key's bias has, into a whole step.
EPSILON = 1e-6
# The older exporter lacks an operator that their masks need, and does not mark a starting state.
DEFAULT_EXPORTER_ONLY = "llama", "qwen3", "gpt2", "whisper", "remembering"
# Folding a norm changes what a step does, so these are held to PyTorch only before training.
FOLDED = ("batch_norm",)
# Their samples meet each other, unless there is only one.
MIXING = "clip", "recurrent"


def check(what, holds):
    errors.append(0 if holds else 1)
    print(f"{'ok  ' if holds else 'FAIL'} {what}", flush=True)


def export(model, inputs, path, exporter):
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, inputs, path, dynamo=exporter == "dynamo")


def run(nn, layer, inputs):
    return forward(nn, layer, *map(nn.upload, inputs))


def tensors(nn, layer, *roles):
    """Maps the names of those that have one of these roles to their shapes."""
    found = {}
    for i in range(nn.onnx_tensor_count(layer)):
        if nn.onnx_role_name(nn.onnx_tensor_role(layer, i)).decode() in roles:
            shape = nn.onnx_tensor_shape(layer, i)
            found[nn.onnx_tensor_name(layer, i).decode()] = tuple(shape.sizes[: shape.rank])
    return found


def train_both(nn, model, layer, make_inputs):
    theirs = torch.optim.AdamW(model.parameters(), RATE, eps=EPSILON)
    ours = nn.adamw(layer, RATE, nn.options("optimizer", "adamw", epsilon=EPSILON))
    for _ in range(STEPS):
        inputs, scope = make_inputs(BATCH), nn.scope_begin()
        y = model(*inputs)
        target = torch.randn(y.shape)
        theirs.zero_grad()
        (y - target).square().mean().backward()
        theirs.step()
        misses = nn.sub(run(nn, layer, inputs), nn.upload(target))
        nn.minimize(ours, nn.mean(nn.square(misses), None, False))
        nn.scope_end(scope)
    nn.check()


def check_written(nn, name, layer, inputs, path):
    nn.onnx_write(layer, None, 0, str(path), None)
    got = nn.download(run(nn, layer, inputs))
    onnx.checker.check_model(path, full_check=True)
    compare(f"{name}, written", runtime_output(path, *inputs), got)
    again = nn.onnx_read(str(path))
    compare(f"{name}, read again", nn.download(run(nn, again, inputs)), got)
    kept = [
        tensors(nn, again, role) == tensors(nn, layer, role) for role in ("parameter", "buffer")
    ]
    check(f"{name}, keeps its names and roles", all(kept))


def check_samples(nn, name, model, layer, inputs):
    want = torch.cat([model(*(x[i : i + 1] for x in inputs)) for i in range(len(inputs[0]))])
    compare(name, nn.download(run(nn, layer, inputs)), want)


def check_model(nn, name, exporter, folder, describe):
    title, path = f"{name}-{exporter}", folder / f"{name}-{exporter}.onnx"
    torch.manual_seed(0)
    model, make_inputs = MODELS[name]()
    model.eval()
    for batch in 1, BATCH:
        export(model, make_inputs(batch), path, exporter)
        layer = nn.onnx_read(str(path))
        nn.check()
        for count in (3, 4) if batch == 1 else () if name in MIXING else (1, 3, 4):
            what = f"{title}, exported for {batch} and given {count}"
            check_samples(nn, what, model, layer, make_inputs(count))
    if name in MIXING:
        run(nn, layer, make_inputs(3))
        check(f"{title}, refuses to mix samples", b"exported for 2" in nn.error_message())
        nn.clear_error()
    for i in range(nn.onnx_tensor_count(layer) if describe else 0):
        role = nn.onnx_role_name(nn.onnx_tensor_role(layer, i))
        print("    ", nn.onnx_tensor_name(layer, i), role, nn.onnx_tensor_reason(layer, i))
    inputs = make_inputs(BATCH)
    compare(f"{title}, output", nn.download(run(nn, layer, inputs)), model(*inputs))
    train_both(nn, model, layer, make_inputs)
    if name not in FOLDED:
        compare(f"{title}, trained", nn.download(run(nn, layer, inputs)), model(*inputs))
    check_written(nn, title, layer, inputs, folder / "written.onnx")
    wanted = {key for key in model.state_dict() if key.endswith("q_proj.weight")}
    if wanted:
        nn.lora_attach(layer, "*q_proj*", 2, 4)
        adapters = nn.lora_state(layer)
        found = {nn.state_name(adapters, i).decode() for i in range(nn.state_count(adapters))}
        check(f"{title}, LoRA", found == {f"{key}_lora.{part}" for key in wanted for part in "AB"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--exporters", default="dynamo,script", help="either, or both")
    parser.add_argument("--describe", action="store_true", help="print each tensor's role")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)
    nn = Context("nngrad-io", ["io/onnx.h"])
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            for exporter in arguments.exporters.split(","):
                if exporter == "script" and name in DEFAULT_EXPORTER_ONLY:
                    continue
                try:
                    check_model(nn, name, exporter, Path(folder), arguments.describe)
                except RuntimeError as error:
                    check(f"{name}-{exporter}: {error}", False)
    failed = sum(not error <= TOLERANCE for error in errors)
    print(f"{len(errors) - failed} passed, {failed} failed")
    return failed != 0


if __name__ == "__main__":
    sys.exit(main())
