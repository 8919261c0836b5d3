"""The device's context, and nngrad's tensors as the lowerings use them."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from .. import raw

Number = bool | int | float

nn: Any = SimpleNamespace(
    **{name[3:]: item for name, item in vars(raw).items() if name.startswith(("nn_", "NN_"))}
)
"""The C API, without its prefix."""

CODES: dict[torch.dtype, int] = {
    torch.float32: nn.F32,
    torch.float64: nn.F64,
    torch.bfloat16: nn.BF16,
    torch.float16: nn.F16,
    torch.int64: nn.I64,
    torch.int32: nn.I32,
    torch.uint8: nn.U8,
    torch.bool: nn.BOOL,
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}
HALVES = (torch.bfloat16, torch.float16)


@functools.cache
def context() -> raw.Context:
    """Opened at first use, on the backend that NN_BACKEND names."""
    made = nn.context_create({"log": lambda level, message: print(message, file=sys.stderr)})
    raw.set_tensor_class(made, Value)
    return made


@functools.cache
def is_supported(dtype: torch.dtype) -> bool:
    return dtype in CODES and nn.supports_dtype(context(), CODES[dtype])


@contextlib.contextmanager
def precision(code: int) -> Iterator[None]:
    outer = nn.context_precision(context())
    nn.set_precision(context(), code)
    try:
        yield
    finally:
        nn.set_precision(context(), outer)


def allows_tf32() -> bool:
    """After torch.set_float32_matmul_precision("high"), or CUDA's switch of the same meaning."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


def opmath(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which PyTorch computes a result of this one."""
    return torch.float32 if dtype in HALVES else dtype


def _operator(
    name: str, on_host: Callable[[Any, Any], Any] | None = None, is_swapped: bool = False
) -> Callable[[Value, Value | Number], Value]:
    """`on_host` does the same for two constants."""
    function = getattr(nn, name)

    def apply(a: Value, other: Value | Number) -> Value:
        a, b = (number(other), a) if is_swapped else (a, number(other))
        if on_host and float in (type(a.known), type(b.known)) and None not in (a.known, b.known):
            return number(on_host(a.known, b.known))
        return function(a, b)

    return apply


class Value(raw.Tensor):
    """A node of the graph that is being built. It never changes."""

    is_number = False
    """It came from a Python number, and takes the dtype of what it is combined with."""
    known: Any = None
    """That number, unless it changes from run to run."""
    narrow: Value | None = None
    """The same value in 16 bits, if it was only widened from those."""
    origin: Any = None
    """What an op's lowering leaves on a result for the lowering of its backward op."""

    @property
    def shape(self) -> tuple[int, ...]:
        return nn.shape_of(self)

    @property
    def ndim(self) -> int:
        return nn.rank(self)

    @property
    def size(self) -> int:
        return nn.element_count(self)

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[nn.dtype_of(self)]

    def to(self, dtype: torch.dtype) -> Value:
        own = self.dtype
        if own is dtype and not self.is_number:
            return self
        if self.narrow is not None and self.narrow.dtype is dtype:
            return self.narrow
        result = nn.cast(self, CODES[dtype])
        if own in HALVES and dtype is torch.float32:
            result.narrow = self
        return result

    def widened(self) -> Value:
        return self if self.is_number else self.to(opmath(self.dtype))

    def _moved(self, function: Callable[[Value, Any], Value], how: Sequence[int]) -> Value:
        result = function(self, how)
        if self.narrow is not None:
            result.narrow = function(self.narrow, how)
        return result

    def reshape(self, shape: Sequence[int]) -> Value:
        return self if tuple(shape) == self.shape else self._moved(nn.reshape, shape)

    def expand(self, shape: Sequence[int]) -> Value:
        return self if tuple(shape) == self.shape else self._moved(nn.broadcast, shape)

    def permute(self, order: Sequence[int]) -> Value:
        return self if list(order) == sorted(order) else self._moved(nn.permute, order)

    def flatten(self) -> Value:
        return self.reshape([self.size])

    def part(self, axis: int, start: int, count: int, step: int = 1) -> Value:
        if count == self.shape[axis]:
            return self
        return nn.slice(self, axis, start, start + count * step, step)

    __add__ = __radd__ = _operator("add", operator.add)
    __mul__ = __rmul__ = _operator("mul", operator.mul)
    __sub__, __rsub__ = _operator("sub", operator.sub), _operator("sub", operator.sub, True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", None, True)
    __floordiv__, __mod__ = _operator("floor_div"), _operator("mod")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("and"), _operator("or")
    equals = _operator("equal")

    def __neg__(self) -> Value:
        return nn.neg(self)

    def __invert__(self) -> Value:
        return getattr(nn, "not")(self)

    def __bool__(self) -> bool:
        raise TypeError("a value is not known while its graph is built")


_constants: dict[str, Value] = {}


def number(x: Value | Number) -> Value:
    """Equal numbers are one node, so that the planner merges what is computed from them."""
    if isinstance(x, Value):
        return x
    if (made := _constants.get(key := repr(x))) is None:
        made = _constants[key] = full((), torch.bool, x) if isinstance(x, bool) else datum(x)
        made.is_number, made.known = True, x
    return made


def datum(x: int | float) -> Value:
    return (nn.integer if isinstance(x, int) else nn.scalar)(context(), x)


def forget_numbers() -> None:
    """For the end of each graph, whose handles die with it."""
    _constants.clear()


def known(x: Value | Number) -> Any:
    """The Python number that x always is, or None."""
    return x.known if isinstance(x, Value) else x


def scaled(x: Value, factor: Value | Number) -> Value:
    return x if known(factor) == 1 else x * factor


def full(shape: Sequence[int], dtype: torch.dtype, value: Number = 0) -> Value:
    return nn.full(context(), CODES[dtype], shape, value)


def positions(shape: Sequence[int]) -> Value:
    """Each element is its own row-major position."""
    count = math.prod(shape)
    code = nn.I32 if count < 2**31 else nn.I64
    return nn.arange(context(), code, 0, count, 1).reshape(shape)


def along(axis: int, rank: int, size: int) -> list[int]:
    """A shape with size 1 everywhere else."""
    return [size if each == axis % rank else 1 for each in range(rank)]


def where(condition: Value, a: Value | Number, b: Value | Number) -> Value:
    return nn.where(condition, number(a), number(b))
