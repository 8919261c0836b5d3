"""PyTorch's strided views of a storage, as shape ops on the value that the storage holds.

Strides here are only a way to name elements. Where they really lie is up to the planner.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .values import Value, along, full, nn, positions, where


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """How many elements a storage needs for it."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self.size and 1 + sum((size - 1) * stride for size, stride in pairs)

    @property
    def order(self) -> list[int]:
        """The axes that move through memory, outermost first."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        return sorted(axes, key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        """Whether it has no gap and no overlap."""
        count = 1
        for axis in reversed(self.order):
            if self.strides[axis] != count:
                return False
            count *= self.shape[axis]
        return count == self.size or self.size == 0


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride())


def dense(dtype: torch.dtype, shape: Sequence[int], order: Sequence[int] | None = None) -> Layout:
    """With its axes in this order in memory; by default, row-major."""
    strides, count = [1] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = count
        count *= max(shape[axis], 1)
    return Layout(dtype, tuple(shape), tuple(strides))


def _in_memory_order(value: Value, layout: Layout) -> Value:
    order = layout.order
    if order == sorted(order):
        return value
    return value.permute([axis for axis in range(value.ndim) if axis not in order] + order)


def _from_memory_order(value: Value, order: list[int], shape: Sequence[int]) -> Value:
    if order != sorted(order):
        value = value.reshape([shape[axis] for axis in order])
        value = value.permute([order.index(axis) for axis in sorted(order)])
    return value.reshape(shape)


class Cut(NamedTuple):
    """A slice of one axis."""

    size: int
    start: int
    taken: int
    step: int


def _cuts(count: int, view: Layout, offset: int | Value) -> list[Cut] | None:
    """Axes for a storage of `count` elements, such that the view is a slice of each."""
    if isinstance(offset, Value):
        return None
    cuts, outer = [], count
    for axis in view.order:
        inner = math.gcd(view.strides[axis], outer)
        start, offset = divmod(offset, inner)
        cuts.append(Cut(outer // inner, start, view.shape[axis], view.strides[axis] // inner))
        outer = inner
    if outer > 1:
        cuts.append(Cut(outer, offset, 1, 1))
    return cuts if all(c.start + (c.taken - 1) * c.step < c.size for c in cuts) else None


def _places(view: Layout, offset: int | Value) -> Value:
    places = full((), torch.int32 if view.extent < 2**31 else torch.int64) + offset
    for axis in view.order:
        steps = positions(along(axis, len(view.shape), view.shape[axis])).to(places.dtype)
        places = places + steps * view.strides[axis]
    return places.expand(view.shape)


def _replaced(old: Value, new: Value, cuts: list[Cut], axis: int = 0) -> Value:
    if axis == len(cuts):
        return new
    size, start, taken, step = cuts[axis]
    inner = _replaced(old.part(axis, start, taken, step), new, cuts, axis + 1)
    if taken == size:
        return inner
    if step == 1 or taken == 1:
        parts = [old.part(axis, 0, start), inner, nn.slice(old, axis, start + taken, size, 1)]
        return nn.concat([part for part in parts if part.size], axis)
    distance = positions([size]) - start
    is_new = (distance >= 0) & (distance < taken * step) & (distance % step).equals(0)
    spread = nn.take(inner, axis, where(is_new, distance // step, 0))
    return where(is_new.reshape(along(axis, len(cuts), size)), spread, old)


class Content:
    """All of a storage's elements, as the dense tensor that was last written to it."""

    def __init__(self, layout: Layout, value: Value) -> None:
        self.layout = layout
        self.value = value
        self._uncut: dict[Any, Value] = {}  # so that rewrites see two slices of one tensor

    def read(self, view: Layout, offset: int | Value = 0) -> Value:
        if view.size == 0:
            return full(view.shape, view.dtype)
        if view == self.layout:
            return self.value
        cuts, order = _cuts(self.layout.size, view, offset), view.order
        if cuts is None:
            memory = _in_memory_order(self.value, self.layout)
            return nn.take(memory.flatten(), 0, _places(view, offset))
        sizes = dict(zip(order, (cut.size for cut in cuts), strict=False))
        shape = [sizes.get(axis, 1) for axis in range(len(view.shape))]
        key = (*order, None, *shape, *cuts[len(order) :])
        if key not in self._uncut:
            memory = _in_memory_order(self.value, self.layout)
            for cut in cuts[len(order) :]:  # an innermost axis, of which the view takes one element
                memory = memory.reshape([each.size for each in cuts]).part(-1, cut.start, 1)
            self._uncut[key] = _from_memory_order(memory, order, shape)
        value = self._uncut[key]
        for axis, cut in zip(order, cuts, strict=False):
            value = value.part(axis, cut.start, cut.taken, cut.step)
        return value.expand(view.shape)

    def written(self, view: Layout, offset: int | Value, value: Value) -> "Content":
        if view.size == 0:
            return self
        if view.size == self.layout.size and view.is_dense:
            return Content(view, value)
        memory = _in_memory_order(self.value, self.layout)
        cuts = _cuts(self.layout.size, view, offset)
        if cuts is None or math.prod(cut.taken for cut in cuts) != view.size:
            memory = nn.scatter(
                memory.flatten(), 0, _places(view, offset).flatten(), value.flatten()
            )
        else:
            new = _in_memory_order(value, view).reshape([cut.taken for cut in cuts])
            memory = _replaced(memory.reshape([cut.size for cut in cuts]), new, cuts)
        return Content(
            self.layout, _from_memory_order(memory, self.layout.order, self.layout.shape)
        )


def blank(dtype: torch.dtype, count: int) -> Content:
    """What a storage holds before anything is written to it."""
    return Content(dense(dtype, [count]), full([count], dtype))
