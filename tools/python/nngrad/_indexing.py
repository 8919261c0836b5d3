"""NumPy's indexing, in the library's ops."""

import math
import operator
from typing import Any

import numpy as np

from . import raw
from ._arrays import download, upload
from .errors import OutOfRangeError


def _classified(entry: Any) -> Any:
    """None, Ellipsis, a slice, an int, a tensor of integers, or an array."""
    if isinstance(entry, raw.Tensor):
        return download(entry) if raw.nn_dtype_of(entry) == raw.NN_BOOL else entry
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return operator.index(entry)
    array = np.asarray(entry)
    if array.size and (array.dtype.kind not in "biu" or array.dtype == bool and not array.ndim):
        raise OutOfRangeError(f"{entry!r} is no integer, slice, or array of integers or bools")
    return array if array.dtype == bool else array.astype(np.int64)


def _span(entry: Any) -> int:
    """How many axes an entry indexes."""
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        return entry.ndim
    return int(entry is not None and entry is not Ellipsis)


def _sliced(x: Any, axis: int, entry: slice) -> Any:
    chosen = range(*entry.indices(raw.nn_size(x, axis)))
    if not chosen:
        return raw.nn_slice(x, axis, 0, 0, 1)
    return raw.nn_slice(
        x, axis, chosen.start, chosen.stop if chosen.stop >= 0 else -(2**63), chosen.step
    )


def _places(x: Any, axis: int, entry: Any) -> list[Any]:
    """A tensor of indices from 0 for each axis that the entry indexes."""
    nn, sizes = x._context, raw.nn_shape_of(x)[axis : axis + _span(entry)]
    if isinstance(entry, raw.Tensor):
        is_negative = raw.nn_less(entry, raw.nn_integer(nn, 0))
        return [raw.nn_where(is_negative, raw.nn_add(entry, raw.nn_integer(nn, sizes[0])), entry)]
    entry = np.asarray(entry)
    if entry.dtype == bool:
        if entry.shape != sizes:
            raise OutOfRangeError(f"a mask of shape {entry.shape} indexes axes of sizes {sizes}")
        return [upload(nn, places) for places in entry.nonzero()]
    if (outside := entry[(entry < -sizes[0]) | (entry >= sizes[0])]).size:
        raise OutOfRangeError(f"index {outside[0]} is out of range for size {sizes[0]}")
    return [upload(nn, np.where(entry < 0, entry + sizes[0], entry))]


def _picked(x: Any, places: dict[int, Any], are_adjacent: bool) -> Any:
    """Merges the indexed axes into one, and takes from that."""
    nn, sizes, axes = x._context, raw.nn_shape_of(x), list(places)
    merged = places[axes[0]]
    if axes[1:]:
        merged = raw.nn_integer(nn, 0)
        dtype = raw.NN_I64 if raw.nn_supports_dtype(nn, raw.NN_I64) else raw.NN_I32
        for axis in axes:  # taking from a range finds an index that is beyond its own axis
            checked = raw.nn_take(raw.nn_arange(nn, dtype, 0, sizes[axis], 1), 0, places[axis])
            merged = raw.nn_add(raw.nn_mul(merged, raw.nn_integer(nn, sizes[axis])), checked)
    others = [axis for axis in range(len(sizes)) if axis not in places]
    first = axes[0] if are_adjacent else 0
    x = raw.nn_permute(x, others[:first] + axes + others[first:])
    kept = [sizes[axis] for axis in others]
    x = raw.nn_reshape(x, [*kept[:first], math.prod(sizes[a] for a in axes), *kept[first:]])
    return raw.nn_take(x, first, merged)


def indexed(x: Any, index: Any) -> Any:
    entries = [_classified(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    spare = raw.nn_rank(x) - sum(map(_span, entries))
    if spare < 0 or sum(entry is Ellipsis for entry in entries) > 1:
        raise OutOfRangeError(f"too many indices for a tensor of shape {raw.nn_shape_of(x)}")
    has_arrays = any(isinstance(entry, raw.Tensor | np.ndarray) for entry in entries)
    places: dict[int, Any] = {}
    positions = []
    axis = 0
    x = raw.nn_reshape(x, raw.nn_shape_of(x)) if raw.nn_is_variable(x) else x  # its present value
    for position, entry in enumerate(entries):
        if entry is None:
            x = raw.nn_unsqueeze(x, axis)
        elif isinstance(entry, slice):
            x = _sliced(x, axis, entry)
        elif isinstance(entry, int) and not has_arrays:
            if not -(size := raw.nn_size(x, axis)) <= entry < size:
                raise OutOfRangeError(f"index {entry} is out of range for size {size}")
            x = raw.nn_select(x, axis, entry)
            continue
        elif entry is not Ellipsis:
            places.update(enumerate(_places(x, axis, entry), axis))
            positions.append(position)
        axis += spare if entry is Ellipsis else max(_span(entry), 1)
    return _picked(x, places, positions[-1] - positions[0] < len(positions)) if places else x
