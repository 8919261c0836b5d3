"""Gathering and scattering."""

import math
from typing import Any

import torch

from ..layout import Layout
from ..rules import Declined, lowers
from ..values import Value, along, full, nn, positions, where
from .reductions import with_axis

_COMBINATIONS = {
    "sum": nn.COMBINE_SUM,
    "add": nn.COMBINE_SUM,
    "prod": nn.COMBINE_PRODUCT,
    "multiply": nn.COMBINE_PRODUCT,
    "mean": nn.COMBINE_MEAN,
    "amin": nn.COMBINE_MIN,
    "amax": nn.COMBINE_MAX,
}


def _wrapped(index: Value, size: int) -> Value:
    return where(index < 0, index + size, index)


lowers("embedding")(lambda out, table, indices, *_: nn.embedding(table, indices))


@lowers("embedding_dense_backward")
def _embedding_backward(
    out: Layout, grad: Value, indices: Value, count: int, padding: int, by_frequency: bool
) -> Value:
    indices = indices.flatten()
    rows = grad.widened().reshape([indices.size, out.shape[1]])
    if padding >= 0:
        rows = where(nn.unsqueeze(indices.equals(padding), 1), 0, rows)
    how = nn.COMBINE_MEAN if by_frequency else nn.COMBINE_SUM
    return nn.segment_reduce(rows, 0, indices, count, how)


@lowers("index_select")
def _index_select(out: Layout, x: Value, dim: int, index: Value) -> Value:
    return nn.take(with_axis(x), dim, index.flatten())


@lowers("take")
def _take(out: Layout, x: Value, index: Value) -> Value:
    return nn.take(x.flatten(), 0, _wrapped(index, x.size))


@lowers("gather")
def _gather(out: Layout, x: Value, dim: int, index: Value) -> Value:
    return nn.gather(with_axis(x), dim, with_axis(index))


@lowers("scatter_reduce.two")
def _scatter_reduce(
    out: Layout, x: Value, dim: int, index: Value, source: Value, how: Any, *, include_self: bool
) -> Value:
    if index.size == 0:
        return x
    x, index, source = with_axis(x), with_axis(index), source.to(x.dtype)
    if how is None:
        return nn.scatter(x, dim, index, source)
    if _COMBINATIONS[how] == nn.COMBINE_SUM and include_self:
        return nn.scatter_add(x, dim, index, source)
    return nn.scatter_reduce(x, dim, index, source, _COMBINATIONS[how], include_self)


@lowers("scatter", numbers=True)
def _scatter(
    out: Layout, x: Value, dim: int, index: Value, source: Value, *, reduce: Any = None
) -> Value:
    return _scatter_reduce(out, x, dim, index, source, reduce, include_self=True)


@lowers("scatter_add")
def _scatter_add(out: Layout, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(out, x, dim, index, source, reduce="add")


@lowers("index_reduce")
def _index_reduce(
    out: Layout, x: Value, dim: int, index: Value, source: Value, how: Any, *, include_self: bool
) -> Value:
    source = with_axis(source)
    index = index.reshape(along(dim, source.ndim, index.size)).expand(source.shape)
    return _scatter_reduce(out, x, dim, index, source, how, include_self=include_self)


@lowers("index_add", numbers=True)
def _index_add(
    out: Layout, x: Value, dim: int, index: Value, source: Value, *, alpha: Any
) -> Value:
    source = (source * alpha).to(x.dtype)
    return nn.index_add(with_axis(x), dim, index.flatten(), with_axis(source))


@lowers("index_copy")
def _index_copy(out: Layout, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _index_reduce(out, x, dim, index, source, None, include_self=True)


@lowers("index_fill", numbers=True)
def _index_fill(out: Layout, x: Value, dim: int, index: Value, value: Value) -> Value:
    x = with_axis(x)
    size = x.shape[dim]
    ones = full((), torch.int32, 1)
    is_hit = nn.scatter(full([size], torch.int32), 0, _wrapped(index.flatten(), size), ones)
    return where(is_hit.reshape(along(dim, x.ndim, size)) > 0, value.to(x.dtype), x)


class _Indexed:
    """x[indices], as one axis that stands for all the indexed ones and one index into that."""

    def __init__(self, x: Value, indices: list[Value | None]) -> None:
        used = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in used.values()) or not used:
            raise Declined
        axes, others = list(used), [axis for axis in range(x.ndim) if axis not in used]
        self.axis = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        self.order = others[: self.axis] + axes + others[self.axis :]
        self.before = [x.shape[axis] for axis in others[: self.axis]]
        self.after = [x.shape[axis] for axis in others[self.axis :]]
        count = math.prod(x.shape[axis] for axis in axes)
        self.rows = x.permute(self.order).reshape([*self.before, count, *self.after])
        place, is_bad = full((), torch.int32), full((), torch.bool)
        for axis, index in used.items():
            index = _wrapped(index, x.shape[axis])
            place = place * x.shape[axis] + index
            is_bad = is_bad | (index < 0) | (index >= x.shape[axis])
        self.index = where(is_bad, count, place) if len(axes) > 1 else place


@lowers("index.Tensor _unsafe_index.Tensor", moves_arguments=True)
def _index(out: Layout, x: Value, indices: list[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return nn.take(indexed.rows, indexed.axis, indexed.index)


@lowers("index_put _unsafe_index_put _index_put_impl", moves_arguments=True)
def _index_put(out: Layout, x: Value, indices: Any, source: Value, adds: bool, *_: bool) -> Value:
    if len(indices) == 1 and indices[0].dtype is torch.bool and source.size == 1 and not adds:
        mask = indices[0].reshape([*indices[0].shape, *[1] * (x.ndim - indices[0].ndim)])
        if indices[0].shape != x.shape[: indices[0].ndim]:
            raise Declined
        return where(mask, source.reshape(()).to(x.dtype), x)
    at = _Indexed(x, indices)
    picked = [*at.before, *at.index.shape, *at.after]
    source = source.reshape(source.shape[max(source.ndim - len(picked), 0) :]).expand(picked)
    source = source.reshape([*at.before, at.index.size, *at.after]).to(x.dtype)
    how = "add" if adds else None
    rows = _index_reduce(out, at.rows, at.axis, at.index, source, how, include_self=True)
    rows = rows.reshape([x.shape[axis] for axis in at.order])
    return rows.permute([at.order.index(axis) for axis in range(x.ndim)])


def _counted(x: torch.Tensor, *, size: int, fill_value: int = -1) -> torch.Tensor:
    return x.new_empty((size, x.dim()), dtype=torch.int64)


@lowers("nonzero_static", infer=_counted)
def _nonzero(out: Layout, x: Value, *, size: int, fill_value: int) -> Value:
    is_set = x.flatten().to(torch.bool)
    rank = nn.cumsum(is_set, 0) - 1
    slots = where(is_set & (rank < size), rank, size)
    places = nn.scatter(
        full([size + 1], torch.int32, -1), 0, slots, positions([x.size]).to(torch.int32)
    )
    places = places.part(0, 0, size)
    columns = [places // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.ndim)]
    return where(nn.unsqueeze(places < 0, 1), fill_value, nn.stack(columns, 1))


@lowers("masked_scatter")
def _masked_scatter(out: Layout, x: Value, mask: Value, source: Value) -> Value:
    if source.size == 0:
        return x
    mask = mask.expand(out.shape)
    rank = (nn.cumsum(mask.flatten(), 0) - 1).reshape(out.shape)
    return where(mask, nn.take(source.flatten(), 0, where(mask, rank, 0)), x)
