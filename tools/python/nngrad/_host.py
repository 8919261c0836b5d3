"""Ops that call a function of NumPy arrays in the middle of a run."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from . import raw
from ._arrays import NUMPY_DTYPES, Array, ArrayLike
from ._tensor import Tensor, context_of, operand
from .errors import DTypeError, ShapeError

Rule: TypeAlias = Callable[[list[Tensor], list[Tensor], list[Tensor]], Any]
SomeRule = TypeVar("SomeRule", bound=Rule)


def _view(host_array: dict[str, Any]) -> Array:
    """It is valid only during the call."""
    if (dtype := NUMPY_DTYPES.get(host_array["dtype"])) is None:
        raise DTypeError("NumPy has no bf16: cast the op's operands to f32")
    memory = ctypes.c_char * (math.prod(host_array["shape"]) * dtype.itemsize)
    return np.ndarray(host_array["shape"], dtype, memory.from_address(host_array["data"]))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


class HostOp:
    """A function of arrays that takes and gives tensors, also inside a compiled step."""

    def __init__(
        self, function: Callable[..., Any], like: Callable[..., Any] | None = None
    ) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._like = like or (lambda first, *others: first)
        self._rule: Rule | None = None
        self._ops: dict[tuple[raw.Context, int, int], raw.Op] = {}

    def gradient(self, rule: SomeRule) -> SomeRule:
        """A decorator for rule(inputs, outputs, upstreams), which takes lists of tensors.

        It gives a gradient, or None, for each input.
        """
        self._rule = rule
        self._ops.clear()
        return rule

    def __call__(self, *inputs: ArrayLike) -> Any:
        nn = context_of(*inputs)
        tensors = [operand(nn, x) for x in inputs]
        like = self._like(*tensors)
        key = nn, len(tensors), len(_listed(like))
        if key not in self._ops:
            self._ops[key] = self._define(*key)
        outputs = raw.nn_apply_op(self._ops[key], tensors, None)
        return tuple(outputs) if isinstance(like, Sequence) else outputs[0]

    def _define(self, nn: raw.Context, input_count: int, output_count: int) -> raw.Op:
        name = getattr(self._function, "__name__", "host_op")
        like, rule = self._like, self._rule
        description: dict[str, Any] = {
            "name": name,
            "input_count": input_count,
            "output_count": output_count,
            "compute": functools.partial(_compute, name, self._function),
            "describe": lambda use: like(*use["inputs"]),
        }
        if rule:
            description["gradient"] = lambda u: rule(u["inputs"], u["outputs"], u["upstreams"])
        return raw.nn_define_host_op(nn, description)


def _compute(name: str, function: Callable[..., Any], use: dict[str, Any]) -> None:
    results = function(*(_view(array).copy() for array in use["inputs"]))
    results = results if isinstance(results, tuple) else (results,)
    outputs = [_view(array) for array in use["outputs"]]
    given, wanted = [np.shape(result) for result in results], [output.shape for output in outputs]
    if given != wanted:
        raise ShapeError(f"{name} gave arrays of the shapes {given}, not {wanted}: see `like`")
    for output, result in zip(outputs, results, strict=True):
        np.copyto(output, result, "same_kind")


def host_op(like: Callable[..., Any] | None = None) -> Callable[[Callable[..., Any]], HostOp]:
    """A decorator that makes an op of a function, which gives an array or a tuple of them.

    `like` takes the same arguments as tensors, and gives tensors with the results' shapes and
    dtypes, which are not computed. By default there is one result, like the first argument.
    """
    return lambda function: HostOp(function, like)
