"""Backward ops as gradients of nngrad's own ops, which have the fused kernels."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..values import Value, nn, precision


class Forward:
    """One use of a function. A forward op leaves it as the `origin` of a result that it saves.

    If the tape ran in between, the backward op makes another. The planner drops what of that its
    gradients do not need.
    """

    def __init__(self, function: Callable[..., Value], *inputs: Value | None) -> None:
        self.inputs = [None if x is None else nn.detach(x) for x in inputs]
        self.result = function(*self.inputs)

    def gradients(self, upstream: Value, wanted: Sequence[bool] | None = None) -> list[Any]:
        """One for each input, or None."""
        flags = wanted or [True] * len(self.inputs)
        chosen = [x if flag else None for x, flag in zip(self.inputs, flags, strict=True)]
        upstream = upstream.to(self.result.dtype).reshape(self.result.shape)
        found = iter(nn.vjp(self.result, upstream, [x for x in chosen if x is not None]))
        return [None if x is None else next(found) for x in chosen]


def narrowed(function: Callable[..., Value], dtype: torch.dtype) -> Callable[..., Value]:
    """A layer that computes in this dtype, whichever its operands have under autocast."""
    return lambda *operands: function(*(None if x is None else x.to(dtype) for x in operands))


def gradient(function: Callable[[Value], Value], x: Value, upstream: Value) -> Value:
    return Forward(function, x).gradients(upstream)[0]


def carrying(origin: Any, value: Value) -> Value:
    carrier = nn.detach(value)
    carrier.origin = origin
    return carrier


def like_inputs(inputs: Sequence[torch.Tensor | None], wanted: Sequence[bool]) -> tuple[Any, ...]:
    """Gradients with their inputs' strides, which autograd keeps without a copy."""
    pairs = zip(inputs, wanted, strict=True)
    return tuple(torch.empty_like(x) if flag and x is not None else None for x, flag in pairs)


def mixed_precision(dtype: torch.dtype) -> contextlib.AbstractContextManager[None]:
    """Tells nngrad that values of this dtype are f32 ones that autocast has rounded."""
    codes = {torch.bfloat16: nn.PRECISION_BF16, torch.float16: nn.PRECISION_F16}
    return precision(codes.get(dtype, nn.PRECISION_FP32))
