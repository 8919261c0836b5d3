"""Learns XOR from Python, with nothing but ctypes. Takes the path of libnngrad.so, if need be."""

import ctypes
import sys
from ctypes import c_bool, c_char_p, c_double, c_float, c_int, c_int64, c_uint32, c_void_p


class Handle(ctypes.Structure):
    """nn_tensor and nn_scope, which have one layout."""

    _fields_ = [("context", c_void_p), ("slot", c_uint32), ("generation", c_uint32)]


class Shape(ctypes.Structure):
    _fields_ = [("rank", ctypes.c_int32), ("sizes", c_int64 * 8)]


# The result's type, then the arguments'.
SIGNATURES: dict[str, list[type | None]] = {
    "nn_context_create": [c_void_p, c_void_p],
    "nn_context_destroy": [None, c_void_p],
    "nn_failed": [c_bool, c_void_p],
    "nn_error_message": [c_char_p, c_void_p],
    "nn_scope_begin": [Handle, c_void_p],
    "nn_scope_end": [None, Handle],
    "nn_from_f32": [Handle, c_void_p, c_void_p, Shape],
    "nn_to_f32": [c_int, Handle, c_void_p, c_int64],
    "nn_sequential": [c_void_p, c_void_p],
    "nn_linear": [c_void_p, c_void_p, c_int64, c_int64, c_void_p],
    "nn_activation": [c_void_p, c_void_p, c_void_p],
    "nn_append": [c_int, c_void_p, c_void_p],
    "nn_forward": [Handle, c_void_p, Handle],
    "nn_mse_loss": [Handle, Handle, Handle, c_void_p],
    "nn_adamw": [c_void_p, c_void_p, c_double, c_void_p],
    "nn_minimize": [c_int, c_void_p, Handle],
}

library = ctypes.CDLL(sys.argv[1] if sys.argv[1:] else "libnngrad.so.0")
for name, (result, *arguments) in SIGNATURES.items():
    getattr(library, name).restype = result
    getattr(library, name).argtypes = arguments

nn = library.nn_context_create(None)
model = library.nn_sequential(nn)
library.nn_append(model, library.nn_linear(nn, 2, 16, None))
library.nn_append(model, library.nn_activation(nn, library.nn_tanh))
library.nn_append(model, library.nn_linear(nn, 16, 1, None))
adam = library.nn_adamw(model, 0.03, None)

x = library.nn_from_f32(nn, (c_float * 8)(0, 0, 0, 1, 1, 0, 1, 1), Shape(2, (4, 2)))
y = library.nn_from_f32(nn, (c_float * 4)(0, 1, 1, 0), Shape(2, (4, 1)))
for _ in range(300):
    scope = library.nn_scope_begin(nn)
    library.nn_minimize(adam, library.nn_mse_loss(library.nn_forward(model, x), y, None))
    library.nn_scope_end(scope)

outputs = (c_float * 4)()
library.nn_to_f32(library.nn_forward(model, x), outputs, 4)
if library.nn_failed(nn):
    sys.exit(library.nn_error_message(nn).decode())
library.nn_context_destroy(nn)

print(*(f"{output:.3f}" for output in outputs))
sys.exit([round(output, 1) for output in outputs] != [0, 1, 1, 0])
