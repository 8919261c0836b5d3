"""Layer, RMS, group and batch norm."""

from typing import Any

import torch

from ..layout import Layout
from ..rules import Arguments, Declined, lowers
from ..values import HALVES, Value, along, full, nn, opmath
from .forward import Forward, carrying, like_inputs, mixed_precision


def _statistics(x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value]:
    """The mean and inverse deviation, which are needed only if the tape runs before backward."""
    x = x.widened()
    return nn.mean(x, axes, True), nn.rsqrt(nn.variance(x, axes, 0, True) + epsilon)


def _input_gradient(upstream: Value, unit: Value, inverse: Value, axes: list[int]) -> Value:
    """Of the standardised values `unit`, given their upstream gradient."""
    rest = upstream - nn.mean(upstream, axes, True) - unit * nn.mean(upstream * unit, axes, True)
    return rest * inverse


def _weighted(x: Value, weight: Value | None, shape: Any = None) -> Value:
    return x if weight is None else x * weight.widened().reshape(shape or weight.shape)


def _gradients(x: torch.Tensor, weight: Any, sizes: Any, wanted: list[bool]) -> Any:
    parameter = (x if weight is None else weight).new_empty(sizes)
    return like_inputs([x, parameter, parameter][: len(wanted)], wanted)


# ---- Over the last axes --------------------------------------------------------------------------


def _row_results(x: torch.Tensor, sizes: list[int], *parameters: Any) -> tuple[torch.Tensor, ...]:
    if not sizes or list(x.shape[-len(sizes) :]) != sizes or not x.is_floating_point():
        raise Declined
    shape = (*x.shape[: -len(sizes)], *[1] * len(sizes))
    return x.new_empty(x.shape), *[x.new_empty(shape, dtype=opmath(x.dtype))] * 2


@lowers("native_layer_norm", infer=_row_results)
def _layer_norm(out: Layout, x: Value, sizes: list[int], weight: Any, bias: Any, eps: float) -> Any:
    def normalize(rows: Value, *parameters: Value | None) -> Value:
        return nn.layer_norm(rows, len(sizes), *parameters, eps)

    forward = Forward(normalize, x, weight, bias)
    mean, inverse = _statistics(x, list(range(-len(sizes), 0)), eps)
    return forward.result, mean, carrying(forward, inverse)


def _row_gradients(grad: Any, x: torch.Tensor, sizes: list[int], *rest: Any) -> Any:
    _, *parameters = _gradients(x, rest[2] if rest[2] is not None else rest[3], sizes, rest[4])
    return x.new_empty(x.shape) if rest[4][0] else None, *parameters


@lowers("native_layer_norm_backward", infer=_row_gradients)
def _layer_norm_backward(out: Layout, grad: Value, x: Value, sizes: list[int], *rest: Any) -> Any:
    mean, inverse, weight, _, wanted = rest
    if inverse.origin is not None:
        return inverse.origin.gradients(grad, wanted)
    rows, grad = list(range(x.ndim - len(sizes))), grad.widened()
    unit = (x.widened() - mean) * inverse
    of_x = _input_gradient(_weighted(grad, weight), unit, inverse, list(range(-len(sizes), 0)))
    return of_x, nn.sum(grad * unit, rows, False), nn.sum(grad, rows, False)


@lowers("_fused_rms_norm.default", infer=lambda *args: _row_results(*args)[:2])
def _rms_norm(out: Layout, x: Value, sizes: list[int], weight: Any, eps: float | None) -> Any:
    eps = torch.finfo(opmath(x.dtype)).eps if eps is None else eps
    forward = Forward(lambda rows, scale: nn.rms_norm(rows, len(sizes), scale, eps), x, weight)
    square = nn.mean(nn.square(x.widened()), list(range(-len(sizes), 0)), True)
    return forward.result, carrying(forward, nn.rsqrt(square + eps))


@lowers(
    "_fused_rms_norm_backward",
    infer=lambda grad, x, sizes, inverse, weight, wanted: _gradients(x, weight, sizes, wanted),
)
def _rms_norm_backward(out: Layout, grad: Value, x: Value, sizes: list[int], *rest: Any) -> Any:
    inverse, weight, wanted = rest
    if inverse.origin is not None:
        return inverse.origin.gradients(grad, wanted)
    unit, upstream = x.widened() * inverse, _weighted(grad.widened(), weight)
    slope = nn.mean(upstream * unit, list(range(-len(sizes), 0)), True)
    of_weight = nn.sum(grad.widened() * unit, list(range(x.ndim - len(sizes))), False)
    return (upstream - unit * slope) * inverse, of_weight


# ---- Over groups of channels ---------------------------------------------------------------------


def _group_results(x: torch.Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    return torch.empty_like(x), *[x.new_empty(settings[0], settings[3], dtype=opmath(x.dtype))] * 2


@lowers("native_group_norm", infer=_group_results)
def _group_norm(out: Layout, x: Value, weight: Any, bias: Any, *settings: Any) -> Any:
    samples, _, _, groups, eps = settings
    forward = Forward(lambda each, *rest: nn.group_norm(each, groups, *rest, eps), x, weight, bias)
    mean, inverse = _statistics(x.reshape([samples, groups, -1]), [2], eps)
    return forward.result, mean, carrying(forward, inverse)


@lowers(
    "native_group_norm_backward",
    infer=lambda grad, x, mean, inverse, weight, *rest: _gradients(x, weight, rest[1], rest[-1]),
)
def _group_norm_backward(out: Layout, grad: Value, x: Value, mean: Value, *rest: Any) -> Any:
    inverse, weight, samples, channels, pixels, groups, wanted = rest
    if inverse.origin is not None:
        return inverse.origin.gradients(grad, wanted)
    shape = [samples, groups, channels // groups, pixels]
    mean, inverse = (each.reshape([samples, groups, 1, 1]) for each in (mean, inverse))
    grad, unit = grad.widened().reshape(shape), (x.widened().reshape(shape) - mean) * inverse
    of_x = _input_gradient(_weighted(grad, weight, [*shape[1:3], 1]), unit, inverse, [2, 3])
    return of_x.reshape(x.shape), *(nn.sum(y, [0, 3], False).flatten() for y in (grad * unit, grad))


# ---- Over the batch ------------------------------------------------------------------------------


def _batch_results(x: torch.Tensor, *rest: Any) -> Any:
    is_training = rest[-3]
    statistic = x.new_empty(x.shape[1] if is_training else 0, dtype=opmath(x.dtype))
    return torch.empty_like(x), statistic, statistic


def _running(arguments: Arguments) -> tuple[str, ...]:
    return ("running_mean", "running_var") if arguments["training"] else ()


@lowers("native_batch_norm _native_batch_norm_legit.default", infer=_batch_results, writes=_running)
def _batch_norm(out: Layout, x: Value, weight: Any, bias: Any, *settings: Any) -> Any:
    running_mean, running_variance, is_training, momentum, eps = settings
    if not is_training:
        y = nn.batch_norm(x, running_mean, running_variance, weight, bias, eps)
        return y, full([0], x.dtype), full([0], x.dtype)
    found: list[Value] = []

    def normalize(*inputs: Value | None) -> Value:
        y, *found[:] = nn.batch_norm_training(*inputs, eps)
        return y

    is_mixed = x.dtype in HALVES and weight is not None and weight.dtype is torch.float32
    with mixed_precision(x.dtype if is_mixed else torch.float32):
        forward = Forward(normalize, x, weight, bias)
    mean, unbiased = found
    count = x.size // x.shape[1]
    inverse = nn.rsqrt(unbiased * ((count - 1) / count) + eps)
    updates = [
        None if old is None else old.widened() * (1 - momentum) + new * momentum
        for old, new in ((running_mean, mean), (running_variance, unbiased))
    ]
    return forward.result, mean, carrying(forward, inverse), *updates


@lowers("_native_batch_norm_legit.no_stats", infer=_batch_results)
def _batch_norm_alone(out: Layout, x: Value, weight: Any, bias: Any, *settings: Any) -> Any:
    return _batch_norm(out, x, weight, bias, None, None, *settings)


@lowers(
    "native_batch_norm_backward",
    infer=lambda grad, x, weight, *rest: _gradients(x, weight, x.shape[1], rest[-1]),
)
def _batch_norm_backward(out: Layout, grad: Value, x: Value, weight: Any, *rest: Any) -> Any:
    running_mean, running_variance, mean, inverse, is_training, eps, wanted = rest
    if is_training and inverse.origin is not None:
        return inverse.origin.gradients(grad, wanted)
    if not is_training:
        mean, inverse = running_mean, nn.rsqrt(running_variance.widened() + eps)
    shape, axes = along(1, x.ndim, x.shape[1]), [0, *range(2, x.ndim)]
    grad, inverse = grad.widened(), inverse.reshape(shape)
    unit = (x.widened() - mean.reshape(shape)) * inverse
    scale = _weighted(inverse, weight, shape)
    of_x = _input_gradient(grad, unit, scale, axes) if is_training else grad * scale
    return of_x, nn.sum(grad * unit, axes, False), nn.sum(grad, axes, False)
