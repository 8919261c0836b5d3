"""Convolution, pooling and resampling, in one to three dimensions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..layout import Layout
from ..rules import Declined, lowers
from ..values import Value, along, full, nn, opmath, positions, where
from .forward import Forward, carrying, gradient, like_inputs, narrowed

# ---- Convolution ---------------------------------------------------------------------------------


def _each(values: list[int], rank: int) -> list[int]:
    return values * rank if len(values) == 1 else values


def _convolution(rank: int, *settings: Any) -> Callable[..., Value]:
    stride, padding, dilation, is_transposed, output_padding, groups = settings
    lists = {"stride": stride, "padding": padding, "dilation": dilation}
    lists |= {"output_padding": output_padding} if is_transposed else {}
    options = {name: _each(values, rank) for name, values in lists.items()} | {"groups": groups}
    function = getattr(nn, f"conv{'_transpose' * is_transposed}{rank}d")
    return lambda x, weight, bias: function(x, weight, bias, options)


def _convolved(x: torch.Tensor, weight: torch.Tensor, *settings: Any) -> torch.Tensor:
    if x.dtype is not weight.dtype:
        raise Declined
    y = torch.ops.aten.convolution(x, weight, *settings[:7])
    is_last = any(t.dim() == 4 and t.stride(1) == 1 and not t.is_contiguous() for t in (x, weight))
    return y.contiguous(memory_format=torch.channels_last if is_last else torch.contiguous_format)


@lowers("convolution convolution_overrideable", infer=_convolved)
def _convolve(out: Layout, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    return narrowed(_convolution(x.ndim - 2, *settings), out.dtype)(x, weight, bias)


def _convolution_gradients(grad: Any, x: torch.Tensor, weight: torch.Tensor, *settings: Any) -> Any:
    return like_inputs([x, weight, weight.new_empty(grad.shape[1])], settings[-1])


@lowers("convolution_backward", infer=_convolution_gradients)
def _convolve_backward(
    out: Layout, grad: Value, x: Value, weight: Value, _: Any, *rest: Any
) -> Any:
    *settings, wanted = rest
    bias = full([grad.shape[1]], weight.dtype) if wanted[2] else None
    layer = narrowed(_convolution(x.ndim - 2, *settings), grad.dtype)
    return Forward(layer, x, weight, bias).gradients(grad, wanted)


# ---- Pooling -------------------------------------------------------------------------------------


def _pooling(name: str, rank: int, window: list[int], **settings: Any) -> Callable[[Value], Value]:
    options = {key: _each(x, rank) if isinstance(x, list) else x for key, x in settings.items()}
    return lambda x: getattr(nn, name.format(rank))(x, *_each(window, rank), options)


def _max_pooling(name: str, rank: int, window: list[int], *settings: Any) -> Callable[..., Value]:
    names = ("stride", "padding", "dilation", "ceil_mode")
    return _pooling(name, rank, window, **dict(zip(names, settings, strict=True)))


def _max_pool(rank: int, out: Layout, x: Value, *settings: Any) -> tuple[Value, Value]:
    forward = Forward(_max_pooling("max_pool{}d", rank, *settings), x)
    indices = _max_pooling("max_pool{}d_indices", rank, *settings)(forward.inputs[0])
    return forward.result, carrying(forward, indices)


def _scattered_back(rank: int, out: Layout, grad: Value, indices: Value) -> Value:
    planes = math.prod(out.shape[:-rank])
    zeros = full([planes, math.prod(out.shape[-rank:])], opmath(out.dtype))
    rows = [x.reshape([planes, x.size // planes]) for x in (indices, grad.widened())]
    return nn.scatter_add(zeros, 1, *rows).reshape(out.shape)


def _max_pool_backward(rank: int, out: Layout, grad: Value, x: Value, *rest: Any) -> Any:
    indices = rest[-1]
    if indices.origin is not None:
        return indices.origin.gradients(grad)
    return _scattered_back(rank, out, grad, indices)


def _averaging(rank: int, window: list[int], *settings: Any) -> Callable[[Value], Value]:
    stride, padding, ceil_mode, count_padding, divisor = settings
    shared = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    if divisor is None:
        return _pooling("avg_pool{}d", rank, window, count_padding=count_padding, **shared)
    sizes, strides, pads = (_each(x, rank) for x in (window, stride or window, padding))
    mean = _pooling("avg_pool{}d", rank, window, **shared)

    def summed(x: Value) -> Value:
        y = mean(x)
        for axis, size, step, pad in zip(range(-rank, 0), sizes, strides, pads, strict=True):
            room = x.shape[axis] + 2 * pad - positions(along(axis, y.ndim, y.shape[axis])) * step
            y = y * where(room < size, room, size)
        return y / divisor

    return summed


def _average(rank: int, out: Layout, x: Value, *settings: Any) -> Value:
    return _averaging(rank, *settings)(x)


def _average_backward(rank: int, out: Layout, grad: Value, x: Value, *settings: Any) -> Value:
    return gradient(_averaging(rank, *settings), x, grad)


def _adaptive_average(rank: int, out: Layout, x: Value, sizes: Any) -> Value:
    return getattr(nn, f"adaptive_avg_pool{rank}d")(x, *_each(list(sizes), rank))


def _adaptive_average_backward(rank: int, out: Layout, grad: Value, x: Value) -> Value:
    return gradient(lambda each: _adaptive_average(rank, out, each, grad.shape[-rank:]), x, grad)


def _maxima_at(x: Value, windows: list[Value]) -> tuple[Value, Value]:
    """`windows` has the places [..., outputs, length] along each of x's last axes."""
    rank = len(windows)
    place = full((), torch.int32)
    for axis, window in enumerate(windows):
        *lead, count, length = window.shape
        shape = [*lead, *along(axis, rank, count), *along(axis, rank, length)]
        place = place * x.shape[axis - rank] + window.reshape(shape)
    counts, planes = place.shape[-2 * rank : -rank], math.prod(x.shape[:-rank])
    place = place.reshape([-1, math.prod(counts), math.prod(place.shape[-rank:])])
    place = place.expand([planes, *place.shape[1:]])
    seen = nn.gather(x.reshape([planes, -1]), 1, place.reshape([planes, -1])).reshape(place.shape)
    best = nn.argmax(seen, [2], True)
    values, indices = (
        nn.gather(y, 2, best).reshape([*x.shape[:-rank], *counts]) for y in (seen, place)
    )
    return values, indices


def _adaptive_max(rank: int, out: Layout, x: Value, _: Any) -> tuple[Value, Value]:
    windows = []
    for size, count in zip(x.shape[-rank:], out.shape[-rank:], strict=True):
        first = positions([count, 1]) * size // count
        last = ((positions([count, 1]) + 1) * size - 1) // count
        windows.append(nn.minimum(first + positions([min(size // count + 2, size)]), last))
    return _maxima_at(x, windows)


def _fractional_max(rank: int, out: Layout, x: Value, window: Any, _: Any, draws: Value) -> Any:
    windows = []
    for axis, (size, count) in enumerate(zip(x.shape[-rank:], out.shape[-rank:], strict=True)):
        drawn = nn.select(draws, -1, 1 - axis if rank == 2 else axis).reshape([-1, 1, 1])
        room = size - window[axis]
        pace = full((), drawn.dtype, room / max(count - 1, 1))
        first = nn.trunc((positions([count, 1]) + drawn) * pace) - nn.trunc(drawn * pace)
        first = where(positions([count, 1]).equals(count - 1), room, first.to(torch.int32))
        windows.append(first + positions([window[axis]]))
    return _maxima_at(x, windows)


def _unpool(rank: int, out: Layout, x: Value, indices: Value, *_: Any) -> Value:
    return getattr(nn, f"max_unpool{rank}d")(x, indices, *out.shape[-rank:])


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{0}d_with_indices": _max_pool,
    "max_pool{0}d_with_indices_backward adaptive_max_pool{0}d_backward": _max_pool_backward,
    "fractional_max_pool{0}d_backward": _max_pool_backward,
    "adaptive_max_pool{0}d": _adaptive_max,
    "fractional_max_pool{0}d": _fractional_max,
    "avg_pool{0}d": _average,
    "avg_pool{0}d_backward": _average_backward,
    "_adaptive_avg_pool{0}d": _adaptive_average,
    "_adaptive_avg_pool{0}d_backward": _adaptive_average_backward,
    "max_unpool{0}d": _unpool,
}
for _names, _lower in _POOLS.items():
    for _rank in 2, 3:
        lowers(_names.format(_rank))(functools.partial(_lower, _rank))


# ---- Resampling ----------------------------------------------------------------------------------


def _cubic(distance: Value, a: float) -> Value:
    x = nn.abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return where(x < 1, near, where(x < 2, far, 0))


def _tent(distance: Value) -> Value:
    return nn.relu(1 - nn.abs(distance))


# Each filter's reach, its weights, and its weights when it is widened against aliasing.
_FILTERS: dict[str, tuple[int, Callable[[Value], Value], Callable[[Value], Value]]] = {
    "linear": (1, _tent, _tent),
    "cubic": (2, functools.partial(_cubic, a=-0.75), functools.partial(_cubic, a=-0.5)),
}


def _resampled_axis(kind: str, x: Value, axis: int, count: int, corners: bool, scale: Any) -> Value:
    size, dtype = x.shape[axis], opmath(x.dtype) if x.dtype.is_floating_point else torch.float32
    ratio = (
        (size - 1) / max(count - 1, 1) * (count > 1)
        if corners
        else 1 / scale
        if scale
        else size / count
    )
    pace, steps = full((), dtype, ratio), positions([count]).to(dtype)
    if kind in ("nearest", "exact"):
        if kind == "nearest" and count % size == 0 and (count <= 2 * size or ratio == size / count):
            spread = [*x.shape[: axis + 1], count // size, *x.shape[axis + 1 :]]
            return nn.flatten(nn.unsqueeze(x, axis + 1).expand(spread), axis, axis + 1)
        place = nn.floor((steps + 0.5 * (kind == "exact")) * pace).to(torch.int32)
        return nn.take(x, axis, where(place < size, place, size - 1))
    reach, plain, widened = _FILTERS[kind.removesuffix("_aa")]
    if kind.endswith("_aa"):
        weights = widened((positions([size, 1]) + 0.5 - (steps + 0.5) * pace) / max(ratio, 1))
        weights = weights / nn.sum(weights, [0], True)
        return nn.transpose(nn.matmul(nn.transpose(x.to(dtype), axis, -1), weights), axis, -1)
    if count == size and (kind == "linear" or ratio == 1):
        return x
    centre = steps * pace if corners else (steps + 0.5) * pace - 0.5
    centre = nn.relu(centre) if kind == "linear" else centre
    terms = []
    for tap in range(1 - reach, 1 + reach):
        place = nn.floor(centre) + tap
        seen = nn.take(x, axis, nn.clip_scalar(place, 0, size - 1).to(torch.int32))
        terms.append(seen.to(dtype) * plain(centre - place).reshape(along(axis, x.ndim, count)))
    return functools.reduce(nn.add, terms)


def _resampled(kind: str, x: Value, sizes: list[int], *settings: Any) -> Value:
    corners, scales = (
        (False, settings) if kind in ("nearest", "exact") else (settings[0], settings[1:])
    )
    if not x.dtype.is_floating_point and kind not in ("nearest", "exact"):
        raise Declined
    for axis in reversed(range(len(sizes))):
        x = _resampled_axis(kind, x, 2 + axis, sizes[axis], corners, scales[axis])
    return x


def _resample(kind: str, out: Layout, x: Value, *settings: Any) -> Value:
    return _resampled(kind, x, *settings)


def _resample_backward(
    kind: str, out: Layout, grad: Value, sizes: Any, _: Any, *rest: Any
) -> Value:
    return gradient(lambda x: _resampled(kind, x, sizes, *rest), full(out.shape, out.dtype), grad)


for _kind, _names in {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "cubic": "upsample_bicubic2d",
    "linear_aa": "_upsample_bilinear2d_aa",
    "cubic_aa": "_upsample_bicubic2d_aa",
}.items():
    for _name in _names.split():
        lowers(f"{_name}.default")(functools.partial(_resample, _kind))
        lowers(f"{_name}_backward")(functools.partial(_resample_backward, _kind))


def _sampling(mode: int, padding: int, corners: bool) -> Callable[[Value, Value], Value]:
    options = {"mode": mode, "padding": padding, "align_corners": corners}
    return lambda x, grid: nn.grid_sample(x, grid, options)


@lowers("grid_sampler_2d grid_sampler_3d")
def _sample(out: Layout, x: Value, grid: Value, *settings: Any) -> Value:
    return _sampling(*settings)(x, grid)


@lowers(
    "grid_sampler_2d_backward grid_sampler_3d_backward",
    infer=lambda grad, x, grid, *rest: like_inputs([x, grid], [rest[-1][0], True]),
)
def _sample_backward(out: Layout, grad: Value, x: Value, grid: Value, *rest: Any) -> Any:
    forward = Forward(_sampling(*rest[:-1]), x, grid)
    if rest[0] == nn.SAMPLE_NEAREST:
        return forward.gradients(grad, [rest[-1][0], False])[0], full(grid.shape, grid.dtype)
    return forward.gradients(grad, [rest[-1][0], True])
