"""Ops that make, join, pad and rearrange tensors. Views need no rules: see layout.py."""

import functools
from typing import Any

import torch

from ..layout import Content, Layout, dense
from ..rules import lowers
from ..values import CODES, Value, context, full, nn, positions
from .forward import gradient
from .sums import term


@lowers("arange.start_step")
def _arange(out: Layout, start: float, stop: float, step: float) -> Value:
    if not out.dtype.is_floating_point:
        return positions(out.shape).to(torch.int64) * int(step) + int(start)
    return nn.arange(context(), CODES[out.dtype], start, start + (out.size - 0.5) * step, step)


@lowers("linspace.default")
def _linspace(out: Layout, start: float, stop: float, count: int) -> Value:
    if not out.dtype.is_floating_point:
        start, stop = int(start), int(stop)
    dtype = out.dtype if out.dtype.is_floating_point else torch.float64
    return nn.linspace(context(), CODES[dtype], start, stop, count)


@lowers("eye")
def _eye(out: Layout, *sizes: int) -> Value:
    return nn.eye(context(), CODES[out.dtype], *out.shape)


@lowers("cat")
def _concatenate(out: Layout, parts: list[Value], dim: int) -> Value:
    return nn.concat([x.to(out.dtype) for x in parts if x.size], dim)


@lowers("stack")
def _stack(out: Layout, parts: list[Value], dim: int) -> Value:
    return nn.stack([x.to(out.dtype) for x in parts], dim)


lowers("flip")(lambda out, x, dims: nn.flip(x, dims) if x.ndim else x)
lowers("repeat")(lambda out, x, counts: nn.tile(x, counts))
lowers("tril")(lambda out, x, diagonal: nn.tril(x, diagonal))
lowers("triu")(lambda out, x, diagonal: nn.triu(x, diagonal))


@lowers("roll")
def _roll(out: Layout, x: Value, shifts: list[int], dims: list[int]) -> Value:
    x = x if dims else x.flatten()
    for shift, dim in zip(shifts, dims or [0], strict=True):
        x = nn.roll(x, dim, shift)
    return x.reshape(out.shape)


def _padded(mode: int, x: Value, amounts: list[int], value: float = 0) -> Value:
    for pair in range(len(amounts) // 2):
        before, after = amounts[2 * pair : 2 * pair + 2]
        if before or after:
            x = nn.pad(x, -1 - pair, before, after, mode, value)
    return x


def _pad(mode: int, out: Layout, x: Value, *settings: Any) -> Value:
    return _padded(mode, x, *settings)


def _pad_backward(mode: int, out: Layout, grad: Value, x: Value, amounts: list[int]) -> Value:
    return gradient(lambda each: _padded(mode, each, amounts), x, grad)


lowers("constant_pad_nd")(functools.partial(_pad, nn.PAD_CONSTANT))
for _name, _mode in {"reflection": nn.PAD_REFLECT, "replication": nn.PAD_REPLICATE}.items():
    for _rank in 1, 2, 3:
        lowers(f"{_name}_pad{_rank}d")(functools.partial(_pad, _mode))
        lowers(f"{_name}_pad{_rank}d_backward")(functools.partial(_pad_backward, _mode))


@lowers("slice_backward")
def _slice_backward(out: Layout, grad: Value, _: Any, dim: int, *bounds: int) -> Value:
    result = gradient(lambda x: nn.slice(x, dim, *bounds), full(out.shape, out.dtype), grad)
    axis, size = dim % len(out.shape), out.shape[dim]
    start, end, step = slice(*bounds).indices(size)
    if step != 1 or not 0 < end - start < size:
        return result
    return term(result, (out, axis), size, lambda parts: nn.concat(parts, axis), start, end, grad)


@lowers("select_backward")
def _select_backward(out: Layout, grad: Value, _: Any, dim: int, index: int) -> Value:
    start = index % out.shape[dim]
    return _slice_backward(out, nn.unsqueeze(grad, dim), None, dim, start, start + 1, 1)


@lowers("unfold_backward")
def _unfold_backward(out: Layout, grad: Value, _: Any, dim: int, size: int, step: int) -> Value:
    windows = torch.empty(out.shape, device="meta").unfold(dim, size, step)
    view = Layout(grad.dtype, tuple(windows.shape), windows.stride())
    whole = dense(grad.dtype, out.shape)
    return gradient(lambda x: Content(whole, x).read(view), full(out.shape, grad.dtype), grad)
