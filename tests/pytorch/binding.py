"""Calls libnngrad from Python, with the signatures that its public headers declare."""

import ctypes as c
import os
import re
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "core/include/nngrad"
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
DTYPES += [torch.int64, torch.int32, torch.uint8, torch.bool]


class Tensor(c.Structure):
    _fields_ = [("context", c.c_void_p), ("slot", c.c_uint32), ("generation", c.c_uint32)]


class Shape(c.Structure):
    _fields_ = [("rank", c.c_int32), ("sizes", c.c_int64 * 8)]


class Axes(c.Structure):
    _fields_ = [("count", c.c_int32), ("axes", c.c_int32 * 8)]


TYPES = {"nn_tensor": Tensor, "nn_scope": Tensor, "nn_shape": Shape, "nn_axes": Axes, "void": None}
TYPES |= {"double": c.c_double, "bool": c.c_bool, "int64_t": c.c_int64, "uint64_t": c.c_uint64}
TYPES |= {"size_t": c.c_size_t, "nn_log_function": c.c_void_p, "nn_loss_function": c.c_void_p}


def source(*headers):
    return re.sub(r"//.*", "", "".join((HEADERS / name).read_text() for name in headers))


def declared(declaration):
    """The name and ctypes type of a parameter, field or function."""
    if pointer := re.search(r"\(\*(\w+)\)", declaration):
        return pointer[1], c.c_void_p
    kind, name, count = re.fullmatch(r"\s*(.*?)\s*(\w+)(?:\[(\d+)\])?\s*", declaration).groups()
    if "*" in kind:
        return name, c.c_char_p if "char" in kind else c.c_void_p
    return name, TYPES.get(kind, c.c_int32) * int(count) if count else TYPES.get(kind, c.c_int32)


def functions(*headers):
    """Maps each function's name, without nn_, to its result type and its parameters."""
    found = {}
    for head, parameters in re.findall(r"NN_API ([^(;]*)\(([^;]*)\);", source(*headers)):
        name, result = declared(head)
        listed = [] if parameters == "void" else parameters.split(",")
        found[name.removeprefix("nn_")] = result, [declared(each) for each in listed]
    return found


class Context:
    """A context, whose attributes are the library's functions without their prefix."""

    def __init__(self, library="nngrad", more_headers=(), **options):
        headers = "context.h", "tensor.h", "ops.h", "functional.h", "random.h", "autograd.h"
        headers += "fft.h", "linalg.h", "layer.h", "layers.h", "train.h", *more_headers
        self.library = c.CDLL(
            os.environ.get("NN_LIBRARY", str(ROOT / f"build/lib/lib{library}.so"))
        )
        self.source, self.signatures, self.called = source(*headers), functions(*headers), set()
        self.handle = None
        self.handle = self.context_create(self.options("context", **options))
        self.check()

    def options(self, kind, init=None, /, **settings):
        body = re.search(rf"struct nn_{kind}_options {{(.*?)}}", self.source, re.S)[1]
        fields = [declared(field) for field in body.split(";")[:-1]]
        options = type(kind, (c.Structure,), {"_fields_": fields})()
        getattr(self, f"{init or kind}_options_init")(c.byref(options), c.sizeof(options))
        for name, value in settings.items():
            setattr(options, name, value)
        return c.byref(options)

    def check(self):
        message = self.error_message()
        if message:
            self.clear_error()
            raise RuntimeError(message.decode())

    def __getattr__(self, name):
        result, parameters = self.signatures[name]
        function = getattr(self.library, f"nn_{name}")
        function.restype, function.argtypes = result, [kind for _, kind in parameters]
        self.called.add(name)
        context = [self.handle] if parameters and parameters[0][0] == "nn" else []
        return lambda *values: function(*map(converted, function.argtypes, [*context, *values]))

    def upload(self, x):
        x = x.detach().contiguous()
        return self.from_data(x.data_ptr(), x.dtype, x.shape)

    def download(self, x):
        shape = self.shape_of(x)
        result = torch.empty(shape.sizes[: shape.rank], dtype=DTYPES[self.dtype_of(x)])
        self.to_data(x, result.data_ptr(), result.nbytes)
        self.check()
        return result


def converted(kind, value):
    if kind is Tensor and value is None:
        return Tensor()
    if kind is Axes and value is None:
        return Axes(-1)
    if kind in (Shape, Axes):
        return kind(len(value), tuple(value))
    if isinstance(value, list):
        return ((Tensor if isinstance(value[0], Tensor) else c.c_int64) * len(value))(*value)
    if isinstance(value, torch.dtype):
        return DTYPES.index(value)
    return value.encode() if isinstance(value, str) else value
