"""Tensors, with their operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from . import raw
from ._arrays import Array, ArrayLike, DType, Shape, download, dtype_code, upload
from ._context import Context, current_context
from ._indexing import indexed
from .errors import ShapeError


def context_of(*values: object) -> raw.Context:
    """That of the first tensor, or else the current one."""
    for value in values:
        if isinstance(value, raw.Tensor):
            return value._context
    return current_context().handle


def operand(nn: raw.Context, value: Any) -> Any:
    """A number of Python's takes the dtype of the tensor that it is combined with."""
    if isinstance(value, raw.Tensor) or value is None:
        return value
    if type(value) is int:
        return raw.nn_integer(nn, value)
    return raw.nn_scalar(nn, value) if isinstance(value, float) else upload(nn, value)


def _operator(
    op: Callable[[Any, Any], Any], swaps: bool = False
) -> Callable[[Tensor, ArrayLike], Tensor]:
    def method(self: Tensor, other: ArrayLike) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        given = operand(self._context, other)
        return op(given, self) if swaps else op(self, given)

    return method


def _reduction(op: Callable[[Any, Shape | None, bool], Any]) -> Callable[..., Tensor]:
    def method(
        self: Tensor,
        axes: Shape | None = None,
        keep: bool = False,
        *,
        axis: Shape | None = None,
        keepdims: bool = False,
        dtype: DType | None = None,
        out: None = None,
    ) -> Any:
        """The keywords are NumPy's, so that np.mean(x) is x.mean(), and keeps its gradient."""
        if out is not None:
            raise TypeError("a tensor's reduction takes no `out`")
        given = self if dtype is None else self.cast(dtype)
        return op(given, axes if axis is None else axis, keep or keepdims)

    return method


class Tensor(raw.Tensor):
    """A value that never changes, or a variable. It is computed when it is read."""

    __slots__ = ()
    __array_ufunc__ = (
        None  # `array + tensor` is a tensor, and np.sin(tensor) cannot lose a gradient
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return raw.nn_shape_of(self)

    @property
    def ndim(self) -> int:
        return raw.nn_rank(self)

    @property
    def dtype(self) -> str:
        """Such as "f32"."""
        return raw.nn_dtype_name(raw.nn_dtype_of(self))

    @property
    def is_variable(self) -> bool:
        return raw.nn_is_variable(self)

    # ---- Reading --------------------------------------------------------------------------------

    def numpy(self) -> Array:
        """A copy. NumPy has no bf16, so that comes as f32."""
        return download(self)

    def item(self) -> Any:
        """The one element, as a float, an int or a bool."""
        if raw.nn_element_count(self) != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("reading a tensor always makes a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[Array, str]]:
        """A copy or a pickle has the value alone, on the current context."""
        return variable if self.is_variable else tensor, (self.numpy(), self.dtype)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, form: str) -> str:
        return format(self.item(), form) if form else repr(self)

    def __repr__(self) -> str:
        if not raw.nn_is_valid(self):
            return "<a tensor that ended with the function that made it>"
        from ._compile import is_tracing

        if is_tracing():
            return f"<a traced tensor: {self.dtype} {self.shape}>"
        name = "variable" if self.is_variable else "tensor"
        text = np.array2string(self.numpy(), separator=", ", prefix=f"{name}(")
        return f"{name}({text}, {self.dtype!r})"

    # ---- History and variables ------------------------------------------------------------------

    def detach(self) -> Tensor:
        """The same value, through which no gradient flows."""
        return cast(Tensor, raw.nn_detach(self))

    def keep(self) -> Tensor:
        """Computes the value, and holds on to nothing that it was made of."""
        return cast(Tensor, raw.nn_keep(self))

    def to(self, context: Context) -> Tensor:
        """A copy on another context, with no history."""
        return cast(Tensor, raw.nn_copy_to(self, context.handle))

    def assign(self, value: ArrayLike) -> None:
        """Gives a variable a new value. An array or a number is cast and broadcast to suit."""
        given = value if isinstance(value, Tensor) else self._like(value, self.shape)
        _bound_pending(self)
        raw.nn_assign(self, given)

    def _like(self, value: ArrayLike, shape: Shape) -> Any:
        if not isinstance(value, Tensor):
            value = upload(self._context, value, self.dtype)
        return raw.nn_broadcast(raw.nn_cast(cast(Tensor, value), raw.nn_dtype_of(self)), shape)

    # ---- Shapes and elements --------------------------------------------------------------------

    def cast(self, dtype: DType) -> Tensor:
        return cast(Tensor, raw.nn_cast(self, dtype_code(dtype)))

    def reshape(self, *shape: Shape) -> Tensor:
        return cast(
            Tensor, raw.nn_reshape(self, cast(Shape, shape[0] if len(shape) == 1 else shape))
        )

    @property
    def T(self) -> Tensor:
        """With its axes in reverse."""
        return cast(Tensor, raw.nn_permute(self, range(self.ndim)[::-1]))

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor of rank 0 has no length")
        return raw.nn_size(self, 0)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return cast(Tensor, indexed(self, index))

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        if not self.is_variable:
            raise TypeError("only a variable can be changed: see variable, where and scatter")
        nn, count = self._context, raw.nn_element_count(self)
        everywhere = raw.nn_arange(nn, raw.NN_I32 if count < 2**31 else raw.NN_I64, 0, count, 1)
        places = everywhere.reshape(self.shape)[index]
        source = self._like(value, places.shape).reshape(-1)
        self.assign(
            raw.nn_scatter(self.reshape(-1), 0, places.reshape(-1), source).reshape(self.shape)
        )

    # ---- Arithmetic -----------------------------------------------------------------------------

    __add__, __radd__ = _operator(raw.nn_add), _operator(raw.nn_add, swaps=True)
    __sub__, __rsub__ = _operator(raw.nn_sub), _operator(raw.nn_sub, swaps=True)
    __mul__, __rmul__ = _operator(raw.nn_mul), _operator(raw.nn_mul, swaps=True)
    __truediv__, __rtruediv__ = _operator(raw.nn_div), _operator(raw.nn_div, swaps=True)
    __floordiv__ = _operator(raw.nn_floor_div)
    __rfloordiv__ = _operator(raw.nn_floor_div, swaps=True)
    __mod__, __rmod__ = _operator(raw.nn_mod), _operator(raw.nn_mod, swaps=True)
    __pow__, __rpow__ = _operator(raw.nn_pow), _operator(raw.nn_pow, swaps=True)
    __matmul__, __rmatmul__ = _operator(raw.nn_matmul), _operator(raw.nn_matmul, swaps=True)
    __and__ = __rand__ = _operator(raw.nn_bitwise_and)
    __or__ = __ror__ = _operator(raw.nn_bitwise_or)
    __xor__ = __rxor__ = _operator(raw.nn_bitwise_xor)
    __lshift__ = _operator(raw.nn_bitwise_left_shift)
    __rshift__ = _operator(raw.nn_bitwise_right_shift)
    __lt__, __le__ = _operator(raw.nn_less), _operator(raw.nn_less_equal)
    __gt__, __ge__ = _operator(raw.nn_greater), _operator(raw.nn_greater_equal)
    __eq__ = _operator(raw.nn_equal)  # type: ignore[assignment]
    __ne__ = _operator(raw.nn_not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return cast(Tensor, raw.nn_neg(self))

    def __abs__(self) -> Tensor:
        return cast(Tensor, raw.nn_abs(self))

    def __invert__(self) -> Tensor:
        return cast(Tensor, raw.nn_bitwise_not(self))

    # On a variable these assign, so that `w -= rate * g` changes w and not only its name.
    def _becomes(self, value: Tensor) -> Tensor:
        if not self.is_variable:
            return value
        self.assign(value)
        return self

    def __iadd__(self, other: ArrayLike) -> Tensor:
        return self._becomes(self + other)

    def __isub__(self, other: ArrayLike) -> Tensor:
        return self._becomes(self - other)

    def __imul__(self, other: ArrayLike) -> Tensor:
        return self._becomes(self * other)

    def __itruediv__(self, other: ArrayLike) -> Tensor:
        return self._becomes(self / other)

    sum, mean = _reduction(raw.nn_sum), _reduction(raw.nn_mean)
    min, max = _reduction(raw.nn_min), _reduction(raw.nn_max)
    argmin, argmax = _reduction(raw.nn_argmin), _reduction(raw.nn_argmax)
    any, all = _reduction(raw.nn_any), _reduction(raw.nn_all)


MOST_PENDING = 1024
_assigned: set[int] = set()


def _bound_pending(changed: Tensor) -> None:
    """A variable's second assignment begins a loop's next trip, so the last trip is run.

    Otherwise a loop that reads nothing would pile up its graphs.
    """
    if id(changed) in _assigned or len(_assigned) >= MOST_PENDING:
        _assigned.clear()
        raw.nn_scope_end(raw.nn_scope_begin(changed._context))  # does nothing inside a trace
    _assigned.add(id(changed))


def tensor(data: ArrayLike, dtype: DType | None = None) -> Tensor:
    """A copy of an array, a list or a number, on the current context.

    An array keeps its dtype, or gets the nearest wider one. Python's floats become f32, and
    complex numbers a last axis of 2.
    """
    if isinstance(data, Tensor):
        return data.cast(data.dtype if dtype is None else dtype)
    return cast(Tensor, upload(current_context().handle, data, dtype))


def variable(data: ArrayLike, dtype: DType | None = None) -> Tensor:
    """A tensor that can be assigned to, and trained."""
    return cast(Tensor, raw.nn_variable(tensor(data, dtype)))


def split(x: ArrayLike, axis: int, sizes: int | Sequence[int]) -> list[Tensor]:
    """Cuts an axis into parts of these sizes, or into so many equal parts."""
    given = operand(context_of(x), x)
    if isinstance(sizes, int):
        return raw.nn_split(given, axis, None, sizes)
    return raw.nn_split(given, axis, list(sizes), len(sizes))
