"""Matrix products and linear layers."""

from typing import Any

import torch

from ..layout import Layout
from ..rules import Declined, lowers
from ..values import Value, known, nn, scaled
from .forward import Forward, like_inputs, narrowed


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
    product = scaled(product, alpha)
    if known(beta) is None:
        return product + nn.where(beta.equals(0), beta, x * beta)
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
