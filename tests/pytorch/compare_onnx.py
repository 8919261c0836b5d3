"""Holds ONNX import to PyTorch and ONNX Runtime, and export to onnx.checker and ONNX Runtime."""

import argparse
import contextlib
import ctypes
import io
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy
import onnx
import onnxruntime
import torch
from binding import ROOT, Context, Tensor
from onnx_models import MODELS
from onnx_nodes import FAMILIES

TOLERANCE = 1e-4  # of the largest difference, over the largest element
errors = []


def compare(what, got, want):
    got, want = (torch.as_tensor(x).detach().double() for x in (got, want))
    error = ((got - want).abs().max() / want.abs().max()).item() if got.shape == want.shape else 1
    errors.append(error)
    print(f"{'ok  ' if error <= TOLERANCE else 'FAIL'} {what}: {error:.1e}", flush=True)


def runtime_outputs(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, map(numpy.asarray, inputs), strict=True)))


def runtime_output(path, *inputs):
    return runtime_outputs(str(path), *inputs)[0]


def forward(nn, layer, *inputs):
    output = Tensor()
    nn.forward_many(layer, list(inputs), len(inputs), ctypes.byref(output), 1)
    return output


def pulled_back(nn, y, cotangent, x):
    return nn.download(nn.grad(nn.sum(nn.mul(y, nn.upload(cotangent)), None, False), x))


def settled(build, shape):
    """A model in evaluation mode, whose running statistics are those of random inputs."""
    torch.manual_seed(0)
    model = build()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model(torch.randn(8, *shape))
    return model.eval()


def smooth_samples(model, shape, count):
    """The random samples whose ReLU inputs stay furthest from a kink.

    One within rounding of it switches a whole term of the gradient on or off, in any library:
    PyTorch's own f32 and f64 gradients then differ by up to 1e-2.
    """
    x = torch.randn(16 * count, *shape)
    margins = [torch.ones(len(x))]

    def measure(module, inputs):
        for kink in (0, 6) if isinstance(module, torch.nn.ReLU6) else (0,):
            margins.append((inputs[0] - kink).abs().flatten(1).amin(1))

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if isinstance(module, (torch.nn.ReLU, torch.nn.ReLU6)):
                hooks.enter_context(module.register_forward_pre_hook(measure))
        model(x)
    return x[torch.stack(margins).amin(0).topk(count).indices]


def export(model, shape, path, exporter):
    """With a symbolic batch size. Opset 14 spells out layer norm and GELU."""
    options = {"dynamo": True, "dynamic_shapes": ({0: "batch"},)}
    if exporter == "script":
        options = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 14}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, (torch.randn(2, *shape),), path, input_names=["x"], **options)


def check_tuned(nn, name, layer, x, folder):
    """A new head and a few steps of training, then the written file in ONNX Runtime."""
    tuned = nn.onnx_with_new_head(layer, 7)
    optimizer = nn.sgd(tuned, 1e-4, None)
    nn.set_training(tuned, True)
    for _ in range(2):
        nn.minimize(optimizer, nn.mean(nn.square(forward(nn, tuned, nn.upload(x))), None, False))
    nn.set_training(tuned, False)
    path = folder / "tuned.onnx"
    nn.onnx_write(tuned, None, 0, str(path), None)
    got = nn.download(forward(nn, tuned, nn.upload(x)))
    onnx.checker.check_model(path, full_check=True)
    compare(f"{name}, tuned and written", got, runtime_output(path, x))


def check_architecture(nn, name, exporter, folder):
    build, shape = MODELS[name]
    model, path = settled(build, shape), folder / f"{name}-{exporter}.onnx"
    export(model, shape, path, exporter)
    layer = nn.onnx_read(str(path))
    x = smooth_samples(model, shape, 3)
    ours, theirs = nn.upload(x), x.double().requires_grad_()
    y, want = forward(nn, layer, ours), model.double()(theirs)
    compare(f"{path.stem}, output", nn.download(y), want)
    cotangent = torch.randn(want.shape)
    (slope,) = torch.autograd.grad(want, theirs, cotangent.double())
    compare(f"{path.stem}, input gradient", pulled_back(nn, y, cotangent, ours), slope)
    check_tuned(nn, path.stem, layer, x, folder)


def check_encoder(nn, path):
    """ONNX Runtime has no gradients, so a weight's is held to its finite differences."""
    layer, ids = nn.onnx_read(path), torch.randint(1000, 20000, (2, 9))
    inputs = ids, (torch.arange(9) < torch.tensor([[9], [6]])).long(), torch.zeros_like(ids)
    y = forward(nn, layer, *map(nn.upload, inputs))
    want = runtime_output(path, *inputs)
    compare("encoder, output", nn.download(y), want)
    name, cotangent = "embeddings.LayerNorm.weight", torch.randn(want.shape)
    slope = pulled_back(nn, y, cotangent, nn.layer_variable(layer, name))
    model, direction, step = onnx.load(path), slope / slope.norm(), 0.02
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    weight, estimate = onnx.numpy_helper.to_array(stored), 0
    with tempfile.NamedTemporaryFile() as moved:
        for distance, share in (1, 2 / 3), (-1, -2 / 3), (2, -1 / 12), (-2, 1 / 12):
            stored.raw_data = (weight + distance * step * direction.numpy()).tobytes()
            onnx.save(model, moved.name)
            estimate += (
                share
                / step
                * (torch.tensor(runtime_output(moved.name, *inputs)).double() * cotangent).sum()
            )
    compare("encoder, weight gradient", slope.norm(), estimate)


def check_nodes(nn):
    for model, inputs in (case for family in FAMILIES for case in family()):
        data = model.SerializeToString()
        wanted = runtime_outputs(data, *inputs)
        layer, got = nn.onnx_parse(data, len(data)), (Tensor * len(wanted))()
        ours = [nn.upload(torch.as_tensor(x)) for x in inputs]
        nn.forward_many(layer, ours, len(ours), ctypes.byref(got), len(got))
        for i, want in enumerate(wanted):
            compare(f"{model.graph.name}, output {i}", nn.download(got[i]), want)


def check_exported_layers(folder):
    environment = os.environ | {"NN_ONNX_EXPORTS": str(folder)}
    subprocess.run(
        [ROOT / "build/tests/io_onnx_export"], env=environment, check=True, capture_output=True
    )
    for path in sorted(folder.glob("*.onnx")):
        onnx.checker.check_model(path, full_check=True)
        x, y = (numpy.load(path.with_suffix(f".{side}.npy")) for side in ("input", "output"))
        compare(f"exported {path.stem}", runtime_output(path, x), y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument(
        "--exporters", default="script", help="script, dynamo or both, with a comma"
    )
    parser.add_argument("--encoder", help="the ONNX file of Xenova/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)
    nn = Context("nngrad-io", ["io/onnx.h"])
    check_nodes(nn)
    with tempfile.TemporaryDirectory() as folder:
        check_exported_layers(Path(folder))
        for name in arguments.models:
            for exporter in arguments.exporters.split(","):
                check_architecture(nn, name, exporter, Path(folder))
    if arguments.encoder:
        check_encoder(nn, arguments.encoder)
    failed = sum(not error <= TOLERANCE for error in errors)
    print(f"{len(errors) - failed} passed, {failed} failed")
    return failed != 0


if __name__ == "__main__":
    sys.exit(main())
