"""Matrix products and linear layers."""

import itertools
from typing import Any

import torch

from ..layout import Layout
from ..rules import Declined, lowers
from ..siblings import JOINT
from ..values import Value, known, nn, number, scaled, where
from .forward import Forward, like_inputs, narrowed
from .sums import term


@lowers("mm bmm mv dot vdot")
def _product(out: Layout, a: Value, b: Value) -> Value:
    if a.dtype is not b.dtype:
        raise Declined
    return nn.matmul(a, b)


@lowers("addmm addmv baddbmm addbmm", numbers=True)
def _added_product(out: Layout, x: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    product = _product(out, a, b)
    if product.ndim > len(out.shape):
        product = nn.sum(product, [0], False)
    if not out.dtype.is_floating_point:
        alpha, beta = (number(factor).to(out.dtype) for factor in (alpha, beta))
    product = scaled(product, alpha)
    if known(beta) is None:
        return product + where(beta.equals(0), 0, x * beta)
    return product if known(beta) == 0 else product + scaled(x, beta)


def _linear_result(x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    is_plain = weight.dim() == 2 and x.dim() > 0 and x.shape[-1] == weight.shape[1]
    is_plain = is_plain and (
        bias is None or (bias.shape, bias.dtype) == (weight.shape[:1], x.dtype)
    )
    if not is_plain or x.dtype is not weight.dtype or not x.is_floating_point():
        raise Declined
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


# With a kernel of its own, `linear` reaches the device whole, and so does its gradient.
@lowers("linear.default", infer=_linear_result)
def _linear(out: Layout, *operands: Value | None) -> Value:
    return narrowed(nn.affine, out.dtype)(*operands)


def _linear_gradients(x: torch.Tensor, grad: Any, weight: torch.Tensor, wanted: list[bool]) -> Any:
    of_x = x.new_empty(x.shape) if wanted[0] else None
    return of_x, *like_inputs([weight, weight.new_empty(weight.shape[:1])], wanted[1:])


@lowers("linear_backward", infer=_linear_gradients)
def _linear_backward(out: Layout, x: Value, grad: Value, weight: Value, wanted: list[bool]) -> Any:
    bias = nn.zeros_like(nn.select(weight, 1, 0)) if wanted[2] else None
    return Forward(narrowed(nn.affine, grad.dtype), x, weight, bias).gradients(grad, wanted)


# ---- Layers that share their input ---------------------------------------------------------------


def _joined(parts: Any, axis: int, dtype: torch.dtype) -> Any:
    return None if parts[0] is None else nn.concat([x.to(dtype) for x in parts], axis)


def _parted(x: Value | None, axis: int, weights: Any) -> list[Value | None]:
    sizes = [weight.shape[0] for weight in weights]
    places = zip(itertools.accumulate(sizes), sizes, strict=True)
    return [None if x is None else x.part(axis, end - size, size) for end, size in places]


def _linears(out: Layout, calls: list[Any]) -> list[Any]:
    (x, *_), weights, biases = zip(*calls, strict=True)
    y = _linear(out, x, _joined(weights, 0, out.dtype), _joined(biases, 0, out.dtype))
    return _parted(y, -1, weights)


def _linears_backward(out: Layout, calls: list[Any]) -> list[Any]:
    (x, *_), grads, weights, (wanted, *_) = zip(*calls, strict=True)
    dtype = grads[0].dtype
    total, *rest = _linear_backward(
        out, x, _joined(grads, -1, dtype), _joined(weights, 0, dtype), wanted
    )
    of_x: list[Value | None] = [None] * len(calls)
    for at, call in enumerate(calls if wanted[0] else ()):
        alone = _linear_backward(out, *call)[0]
        of_x[at] = term(alone, total, len(calls), lambda _: total, at, at + 1, None)
    return list(zip(of_x, *(_parted(each, 0, weights) for each in rest), strict=True))


JOINT.update({_linear: _linears, _linear_backward: _linears_backward})
