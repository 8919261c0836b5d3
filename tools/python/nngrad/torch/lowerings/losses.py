"""Softmax, and the losses over classes.

PyTorch spells cross-entropy as log_softmax and nll_loss. Where the two meet on one tape, they and
their backward ops become nngrad's one op, which never stores the logarithms.
"""

import math
from typing import Any, NamedTuple

import torch

from ..layout import Layout
from ..rules import lowers
from ..values import Value, along, full, nn, positions, where
from .forward import Forward, carrying, mixed_precision
from .reductions import with_axis

_NONE, _MEAN, _SUM = range(3)


class _LogSoftmax(NamedTuple):
    logits: Value
    forward: Forward


class _Shortcut(NamedTuple):
    """Left on the gradient of the logarithms: what log_softmax's backward op will make of it."""

    through: _LogSoftmax
    of_logits: Value


@lowers("_softmax")
def _softmax(out: Layout, x: Value, dim: int, half_to_float: bool) -> Value:
    forward = Forward(lambda rows: nn.softmax(rows, dim), with_axis(x.to(out.dtype)))
    return carrying(forward, forward.result)


@lowers("_safe_softmax")
def _safe_softmax(out: Layout, x: Value, dim: int, dtype: Any) -> Value:
    x = with_axis(x.to(out.dtype))
    return where(nn.all(x.equals(-math.inf), [dim], True), 0, nn.softmax(x, dim))


@lowers("_softmax_backward_data")
def _softmax_backward(out: Layout, grad: Value, y: Value, dim: int, dtype: Any) -> Any:
    if isinstance(y.origin, Forward):
        return y.origin.gradients(grad)
    grad, y = with_axis(grad.widened()), with_axis(y.widened())
    return y * (grad - nn.sum(grad * y, [dim], True))


@lowers("_log_softmax")
def _log_softmax(out: Layout, x: Value, dim: int, half_to_float: bool) -> Value:
    x = with_axis(x.to(out.dtype))
    forward = Forward(lambda rows: nn.log_softmax(rows, dim), x)
    is_over_classes = dim % x.ndim == min(1, x.ndim - 1)
    return carrying(_LogSoftmax(x, forward) if is_over_classes else forward, forward.result)


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(out: Layout, grad: Value, y: Value, dim: int, dtype: Any) -> Any:
    if isinstance(grad.origin, _Shortcut) and grad.origin.through is y.origin:
        return grad.origin.of_logits
    if y.origin is not None:
        return getattr(y.origin, "forward", y.origin).gradients(grad)
    grad, y = with_axis(grad.widened()), with_axis(y.widened())
    return grad - nn.exp(y) * nn.sum(grad, [dim], True)


def _counted_weights(x: Value, target: Value, weight: Value | None, ignored: int) -> Value:
    is_counted = ~target.equals(ignored)
    if weight is None:
        return is_counted.to(x.widened().dtype)
    return where(is_counted, nn.take(weight.widened(), 0, where(is_counted, target, 0)), 0)


def _targets_for(x: Value, target: Value) -> Value:
    return target.reshape([*x.shape[:1], *x.shape[2:]] if x.ndim > 1 else []).to(torch.int64)


@lowers("nll_loss_forward nll_loss2d_forward")
def _nll(out: Layout, x: Value, target: Value, weight: Any, reduction: int, ignored: int) -> Any:
    target = _targets_for(x, target)
    total = nn.sum(_counted_weights(x, target, weight, ignored), None, False)
    how = nn.LOSS_NONE if reduction == _NONE else nn.LOSS_SUM
    options = {"reduction": how, "weight": weight, "ignore_index": ignored}
    forward = None
    if isinstance(x.origin, _LogSoftmax):
        logits = x.origin.logits if x.origin.logits.narrow is None else x.origin.logits.narrow
        with mixed_precision(logits.dtype):
            forward = Forward(lambda scores: nn.cross_entropy(scores, target, options), logits)
    loss = nn.nll_loss(x.widened(), target, options) if forward is None else forward.result
    if reduction == _NONE and x.ndim > 1:
        total = full((), out.dtype)
    return loss / total if reduction == _MEAN else loss, carrying(forward, total)


@lowers("nll_loss_backward nll_loss2d_backward")
def _nll_backward(out: Layout, grad: Value, x: Value, target: Value, *rest: Any) -> Value:
    weight, reduction, ignored, total = rest
    target, axis = _targets_for(x, target), min(1, x.ndim - 1)
    grad = grad.widened()
    if reduction == _MEAN:
        grad = where(total.equals(0), 0, grad / total)
    each = nn.unsqueeze(-grad * _counted_weights(x, target, weight, ignored), axis)
    is_target = positions(along(axis, x.ndim, x.shape[axis])).equals(nn.unsqueeze(target, axis))
    result = where(is_target, each, 0)
    if total.origin is None or not isinstance(x.origin, _LogSoftmax):
        return result
    return carrying(_Shortcut(x.origin, total.origin.gradients(grad)[0]), result)
