"""Reductions, running sums, sorting and searching."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..layout import Layout
from ..rules import Declined, lowers
from ..values import Value, along, full, is_supported, nn, opmath, positions, where
from .forward import gradient


def axes_of(x: Value, dim: Any) -> list[int] | None:
    """None, for all of them, also stands for an empty list and for the axis of a scalar."""
    if dim is None or dim == [] or x.ndim == 0:
        return None
    return [dim] if isinstance(dim, int) else dim


def with_axis(x: Value) -> Value:
    """A scalar has an axis 0, as far as ops along one axis go."""
    return x if x.ndim else x.reshape([1])


def _reduce(
    function: Callable[..., Value], out: Layout, x: Value, dim: Any = None, *_: Any
) -> Value:
    return function(x if x.dtype is out.dtype else x.to(out.dtype), axes_of(x, dim), False)


for _names, _function in {
    "sum": nn.sum,
    "mean": nn.mean,
    "prod": nn.prod,
    "amax max.default": nn.max,
    "amin min.default": nn.min,
    "logsumexp": nn.logsumexp,
}.items():
    lowers(_names)(functools.partial(_reduce, _function))


def _test(function: Callable[..., Value], out: Layout, x: Value, dim: Any = None, *_: Any) -> Value:
    return function(x, [] if dim == [] else axes_of(x, dim), False)


for _names, _function in {"any _is_any_true": nn.any, "all _is_all_true": nn.all}.items():
    lowers(_names)(functools.partial(_test, _function))
for _names, _function in {"argmax": nn.argmax, "argmin": nn.argmin}.items():
    lowers(_names)(functools.partial(_test, _function))


@lowers("max.dim")
def _max(out: Layout, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return nn.max(x, axes_of(x, dim), False), nn.argmax(x, axes_of(x, dim), False)


@lowers("min.dim")
def _min(out: Layout, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return nn.min(x, axes_of(x, dim), False), nn.argmin(x, axes_of(x, dim), False)


@lowers("var.correction")
def _variance(out: Layout, x: Value, dim: Any, *, correction: Any) -> Value:
    return nn.variance(x.widened(), axes_of(x, dim), 1 if correction is None else correction, False)


@lowers("std.correction")
def _deviation(out: Layout, x: Value, dim: Any, *, correction: Any) -> Value:
    return nn.sqrt(_variance(out, x, dim, correction=correction))


@lowers("linalg_vector_norm")
def _norm(out: Layout, x: Value, order: float, dim: Any, keepdim: bool) -> Value:
    return nn.norm(x.to(opmath(out.dtype)), order, axes_of(x, dim), False)


def _scalars(tensors: list[torch.Tensor], order: float = 2, dtype: Any = None) -> list[Any]:
    return [x.new_empty((), dtype=dtype) for x in tensors]


@lowers("_foreach_norm", infer=_scalars)
def _norms(out: Layout, tensors: list[Value], order: float, dtype: Any) -> list[Value]:
    return [nn.norm(x.to(opmath(dtype or x.dtype)), order, None, False) for x in tensors]


# ---- Running totals ------------------------------------------------------------------------------


@lowers("cumsum")
def _cumsum(out: Layout, x: Value, dim: int) -> Value:
    return nn.cumsum(with_axis(x.to(out.dtype)), dim)


def _scan(combine: Callable[..., list[Value]], parts: list[Value], dim: int) -> list[Value]:
    """Combines each element with the one that lies 1, 2, 4... before it."""
    length, distance = parts[0].shape[dim], 1
    while distance < length:
        earlier = [x.part(dim, 0, length - distance) for x in parts]
        later = [x.part(dim, distance, length - distance) for x in parts]
        joined = zip(parts, combine(*earlier, *later), strict=True)
        parts = [nn.concat([x.part(dim, 0, distance), rest], dim) for x, rest in joined]
        distance *= 2
    return parts


@lowers("cumprod")
def _cumprod(out: Layout, x: Value, dim: int) -> list[Value]:
    return _scan(lambda a, b: [a * b], [with_axis(x.to(out.dtype).widened())], dim)


@lowers("logcumsumexp _logcumsumexp")
def _logcumsumexp(out: Layout, x: Value, dim: int) -> list[Value]:
    def combine(a: Value, b: Value) -> list[Value]:
        return [nn.logsumexp(nn.stack([a, b], 0), [0], False)]

    # Its gradient takes differences of exponentials of these, which magnifies their errors.
    precise = torch.float64 if is_supported(torch.float64) else torch.float32
    return _scan(combine, [with_axis(x.to(precise))], dim)


def _running_extreme(wins: Callable[..., Value], out: Layout, x: Value, dim: int) -> list[Value]:
    def combine(a: Value, at_a: Value, b: Value, at_b: Value) -> list[Value]:
        is_later = wins(b, a) | nn.isnan(b)
        return [where(is_later, b, a), where(is_later, at_b, at_a)]

    x = with_axis(x)
    return _scan(combine, [x, positions(along(dim, x.ndim, x.shape[dim])).expand(x.shape)], dim)


lowers("cummax")(functools.partial(_running_extreme, nn.greater_equal))
lowers("cummin")(functools.partial(_running_extreme, nn.less_equal))


# ---- Order ---------------------------------------------------------------------------------------


@lowers("sort.stable")
def _stable_sort(out: Layout, x: Value, *, dim: int, descending: bool) -> tuple[Value, Value]:
    order = nn.argsort(with_axis(x), dim, descending)
    return nn.gather(with_axis(x), dim, order), order


@lowers("topk")
def _topk(out: Layout, x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    return nn.topk(with_axis(x), k, dim, largest)


def _ranked(x: Value, dim: int, rank: Callable[[Value], Value]) -> list[Value]:
    """The element of each row that `rank` picks, given the sorted rows, and its place."""
    order = nn.argsort(with_axis(x), dim, False)
    ordered = nn.gather(with_axis(x), dim, order)
    place = rank(ordered).expand(ordered.part(dim, 0, 1).shape)
    return [nn.gather(each, dim, place) for each in (ordered, order)]


@lowers("kthvalue")
def _kth(out: Layout, x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    return _ranked(x, dim, lambda ordered: full((), torch.int32, k - 1))


def _median(skips_nan: bool, out: Layout, x: Value, dim: Any = None, *_: Any) -> list[Value]:
    rows, axis = (x.flatten(), 0) if dim is None else (x, dim)
    if x.size == 0:
        raise Declined

    def rank(ordered: Value) -> Value:
        count = nn.sum(~nn.isnan(ordered), [axis], True)
        middle = nn.trunc_div(count - 1, count * 0 + 2)
        return middle if skips_nan else where(count < ordered.shape[axis], count, middle)

    return _ranked(rows, axis, rank)[: 1 if dim is None else 2]


def _picked(x: torch.Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return x.new_empty(()) if dim is None else tuple(x.max(dim, keepdim))


lowers("median", infer=_picked)(functools.partial(_median, False))
lowers("nanmedian", infer=_picked)(functools.partial(_median, True))


@lowers("searchsorted", numbers=True)
def _search(out: Layout, rows: Value, x: Value, *, right: bool, side: Any, sorter: Any) -> Value:
    """Bisection, for all values at once."""
    rows = rows if sorter is None else nn.gather(rows, -1, sorter)
    length = rows.shape[-1]
    x = x if rows.ndim > 1 else x.flatten()
    found = full(x.shape, torch.int32)
    for bit in reversed(range(length.bit_length())):
        tried = found + (1 << bit)
        bound = nn.gather(rows, -1, where(tried > length, length, tried) - 1)
        is_past = ~(bound > x) if right or side == "right" else ~(bound >= x)
        found = where(is_past & (tried <= length), tried, found)
    return found.reshape(out.shape)


@lowers("bucketize.Tensor")
def _bucketize(out: Layout, x: Value, bounds: Value, *, right: bool) -> Value:
    return _search(out, bounds, x, right=right, side=None, sorter=None)


# ---- Distances -----------------------------------------------------------------------------------


def _distances(a: Value, b: Value, order: float) -> Value:
    return nn.norm(nn.unsqueeze(a, -2) - nn.unsqueeze(b, -3), order, [-1], False)


@lowers("_cdist_forward")
def _cdist(out: Layout, a: Value, b: Value, order: float, mode: Any) -> Value:
    return _distances(a, b, order)


@lowers("_cdist_backward")
def _cdist_backward(out: Layout, grad: Value, a: Value, b: Value, order: float, _: Value) -> Value:
    if order == 0:
        return full(out.shape, out.dtype)
    if math.isinf(order):
        raise Declined  # PyTorch does not share the gradient among equal maxima
    return gradient(lambda x: _distances(x, b, order), a.expand(out.shape), grad)


def _pairs(x: Value, order: float) -> Value:
    count = x.shape[0]
    is_below = positions([count, 1]) >= positions([count])
    places = nn.argsort(is_below.to(torch.int32).flatten(), 0, False)
    return nn.take(
        _distances(x, x, order).flatten(), 0, places.part(0, 0, count * (count - 1) // 2)
    )


lowers("_pdist_forward")(lambda out, x, order: _pairs(x, order))


@lowers("_pdist_backward")
def _pdist_backward(out: Layout, grad: Value, x: Value, order: float, _: Value) -> Value:
    if order == 0 or x.shape[0] < 2:
        return full(out.shape, out.dtype)
    return gradient(lambda each: _pairs(each, order), x, grad)
