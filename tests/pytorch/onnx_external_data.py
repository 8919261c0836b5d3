"""Writes a model of more than 2 GB, and holds ONNX Runtime's output for it to ours."""

import sys
import tempfile
from pathlib import Path

import numpy
import onnxruntime
from nngrad import raw

WIDTH, LAYERS = 4096, 33


def write_and_run(path, x):
    nn = raw.nn_context_create()
    model = raw.nn_sequential(nn)
    for _ in range(LAYERS):
        raw.nn_append(model, raw.nn_linear(nn, WIDTH, WIDTH))
    given, y = raw.nn_from_f32(nn, x, x.shape), numpy.empty_like(x)
    raw.nn_onnx_write(model, [given], str(path))
    raw.nn_to_f32(raw.nn_forward(model, given), y, y.size)
    return y


def main():
    x = numpy.linspace(-1, 1, WIDTH, dtype="f4")[None]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        ours = write_and_run(path, x)
        (data,) = Path(folder).glob("model.onnx.*.data")
        size, options = data.stat().st_size, onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        (theirs,) = onnxruntime.InferenceSession(path, options).run(None, {"input": x})
    error = abs(ours - theirs).max() / abs(theirs).max()
    print(f"{size} bytes of external data; the outputs differ by {error:.1e}")
    return not (size > 2**31 and error < 1e-4)


if __name__ == "__main__":
    sys.exit(main())
