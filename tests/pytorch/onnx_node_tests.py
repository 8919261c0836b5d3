"""Runs the node tests of the installed onnx package, and counts what is right, refused and wrong.

Each model that is right is also written, checked by onnx.checker, read again and run again.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy
import onnx
from nngrad import errors, raw
from onnx import numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
LEAST_RIGHT, SKIPPED = 1400, 77
DTYPES = {raw.NN_F32: "float32", raw.NN_F64: "float64", raw.NN_BF16: "bfloat16"}
DTYPES |= {raw.NN_F16: "float16", raw.NN_I64: "int64", raw.NN_I32: "int32"}
DTYPES |= {raw.NN_U8: "uint8", raw.NN_BOOL: "bool"}


class WrongError(Exception):
    pass


class UnfitError(Exception):
    """The layer's calls have no way to pass such a value."""


def stored_value(path, declaration):
    """An array, with a sequence stacked; or None for an empty optional."""
    kind = declaration.type.WhichOneof("value")
    if kind == "tensor_type":
        return numpy_helper.to_array(onnx.load_tensor(path))
    if kind == "optional_type":
        value = numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    else:
        value = numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if isinstance(value, list) and len({item.shape for item in value}) != 1:
        raise UnfitError("a sequence is empty, or its tensors differ in shape")
    return numpy.stack(value) if isinstance(value, list) else value


def uploaded(nn, path, declaration):
    if declaration.type.HasField("tensor_type"):
        return raw.nn_onnx_read_tensor(nn, str(path))
    x = stored_value(path, declaration)
    codes = {name: code for code, name in DTYPES.items()}
    return x if x is None else raw.nn_from_data(nn, x.tobytes(), codes[x.dtype.name], x.shape)


def holder_of(name):
    """The dtype that the manual gives for an element type."""
    if name in DTYPES.values():
        return name
    wide = {"uint2": "uint8", "uint4": "uint8", "uint32": "int64", "uint64": "int64"}
    return wide.get(name, "float32" if "float" in name else "int32")


def check_output(y, want, is_random):
    """Integers must be equal. A transform's expected zeros hold rounding errors of up to 1e-5."""
    dtype, shape = DTYPES[raw.nn_dtype_of(y)], tuple(raw.nn_shape_of(y))
    if (dtype, shape) != (holder_of(want.dtype.name), want.shape):
        raise WrongError(f"{dtype} {shape} in place of {want.dtype} {want.shape}")
    is_float = "float" in dtype
    got = numpy.empty(want.size, "f8" if is_float else "i8")
    (raw.nn_to_f64 if is_float else raw.nn_to_i64)(y, got, got.size)
    want = want.astype(got.dtype).ravel()
    relative = 2**-6 if dtype == "bfloat16" else 1e-3
    agree = numpy.isclose(got, want, relative, 1e-5, True) if is_float else got == want
    if not agree.all() and not is_random:
        raise WrongError(f"{(~agree).sum()} elements, as {got[~agree][0]} for {want[~agree][0]}")


def is_random(folder):
    """Such a test expects NumPy's draws, so only its shapes and types can be compared."""
    return folder.name.startswith("test_bernoulli")


def check_layer(nn, layer, folder):
    graph = onnx.load(folder / "model.onnx").graph
    for data in sorted(folder.glob("test_data_set_*")):
        inputs = [uploaded(nn, data / f"input_{i}.pb", x) for i, x in enumerate(graph.input)]
        outputs = raw.nn_forward_many(layer, inputs, len(graph.output))
        for i, declaration in enumerate(graph.output):
            check_output(
                outputs[i], stored_value(data / f"output_{i}.pb", declaration), is_random(folder)
            )


def verdict(nn, folder, copy):
    try:
        layer = raw.nn_onnx_read(nn, str(folder / "model.onnx"))
        check_layer(nn, layer, folder)
    except (errors.Error, UnfitError) as error:
        return "refused", str(error).removeprefix(f"{folder}/model.onnx: ")
    except WrongError as error:
        return "wrong", str(error)
    try:
        raw.nn_onnx_write(layer, [], str(copy))
        onnx.checker.check_model(copy)
        check_layer(nn, raw.nn_onnx_read(nn, str(copy)), folder)
    except (errors.Error, WrongError, onnx.checker.ValidationError) as error:
        return "wrong", f"once it is written: {error}"
    return "random" if is_random(folder) else "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="a regular expression for the tests' names")
    parser.add_argument("--cases", type=Path, default=CASES, help="another folder of such tests")
    arguments = parser.parse_args()
    pattern, cases = arguments.filter, arguments.cases
    if not cases.is_dir():
        print(f"skipped: onnx {onnx.__version__} comes without the tests' data; 1.22 has it")
        return SKIPPED
    nn, counts = raw.nn_context_create(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sorted(path for path in cases.iterdir() if re.search(pattern, path.name)):
            outcome, cause = verdict(nn, folder, Path(scratch) / "written.onnx")
            counts[outcome] += 1
            if cause:
                print(f"{outcome} {folder.name}: {cause}", flush=True)
    summary = ", ".join(
        f"{counts[outcome]} {outcome}" for outcome in ("right", "random", "refused", "wrong")
    )
    print(f"ONNX {onnx.__version__}: {summary}")
    return counts["wrong"] > 0 or counts["right"] < (1 if pattern else LEAST_RIGHT)


if __name__ == "__main__":
    sys.exit(main())
