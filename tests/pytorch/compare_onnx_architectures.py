"""Holds the outputs and gradients of PyTorch's default exports of many architectures to its own."""

import argparse
import logging
import math
import sys
import tempfile
from pathlib import Path

import torch
from binding import Context
from compare_onnx import TOLERANCE, compare, errors
from compare_onnx_tuning import check, check_written, export, run, tensors
from onnx_architectures import MODELS

# The exporter folds their parameters into others, such as a GRU's reordered gates.
FOLDED = "nfnet", "recurrent", "mamba", "swin", "t5", "deberta", "gemma"


def check_gradients(nn, name, model, layer, inputs):
    """Those of all parameters as one vector, since some are nothing but rounding."""
    want, y = model(*inputs), run(nn, layer, inputs)
    compare(f"{name}, output", nn.download(y), want)
    cotangent = torch.randn(want.shape)
    want.backward(cotangent)
    loss = nn.sum(nn.mul(y, nn.upload(cotangent)), None, False)
    wanted = {key: part.grad for key, part in model.named_parameters() if part.grad is not None}
    held = tensors(nn, layer, "parameter")
    kept = [key for key in wanted if key in held and math.prod(held[key]) == wanted[key].numel()]
    lost = [key for key in wanted if key not in kept]
    check(f"{name}, lacks {len(lost)} parameters", held and (not lost or name in FOLDED))
    if kept:
        got = [nn.download(nn.grad(loss, nn.layer_variable(layer, key))).ravel() for key in kept]
        compare(f"{name}, gradients", torch.cat(got), torch.cat([wanted[k].ravel() for k in kept]))


def check_model(nn, name, folder):
    torch.manual_seed(0)
    model, make_inputs = MODELS[name]()
    model.eval()
    path, inputs = folder / f"{name}.onnx", make_inputs(2)
    if not path.exists():
        export(model, inputs, path, "dynamo")
    layer = nn.onnx_read(str(path))
    nn.check()
    check_gradients(nn, name, model, layer, inputs)
    loss = nn.mean(nn.square(run(nn, layer, inputs)), None, False)
    nn.minimize(nn.adamw(layer, 1e-4, None), loss)
    after = nn.mean(nn.square(run(nn, layer, inputs)), None, False)
    check(f"{name}, a step lowers the loss", nn.item(after) < nn.item(loss))
    check_written(nn, name, layer, inputs, folder / "written.onnx")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports for later runs")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    nn = Context("nngrad-io", ["io/onnx.h"])
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            try:
                check_model(nn, name, arguments.keep or Path(folder))
            except RuntimeError as error:
                check(f"{name}: {error}", False)
    failed = sum(not error <= TOLERANCE for error in errors)
    print(f"{len(errors) - failed} passed, {failed} failed")
    return failed != 0


if __name__ == "__main__":
    sys.exit(main())
