"""Random ops. Each of nngrad's comes after a call of draws.take()."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..draws import draws
from ..layout import Layout
from ..rules import Declined, lowers
from ..values import CODES, Value, context, full, nn, opmath, where

_random = functools.partial(lowers, draws=lambda arguments: True)


def _drawn(function: Callable[..., Value], shape: Any, dtype: torch.dtype, *settings: Any) -> Value:
    draws.take()
    return function(context(), CODES[dtype], shape, *settings)


def _unit(out: Layout) -> Value:
    """In [0, 1)."""
    dtype = torch.float64 if out.dtype is torch.float64 else torch.float32
    return _drawn(nn.random_uniform, out.shape, dtype, 0, 1)


def _fill(function: Callable[..., Value], out: Layout, x: Value, *settings: float) -> Value:
    return _drawn(function, out.shape, out.dtype, *settings)


for _name, _function in {
    "uniform": nn.random_uniform,
    "log_normal": nn.random_log_normal,
    "exponential": nn.random_exponential,
    "bernoulli.p bernoulli.float": nn.random_bernoulli,
}.items():
    _random(_name)(functools.partial(_fill, _function))
_random("normal_.default normal_functional")(functools.partial(_fill, nn.random_normal))


@_random("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor", numbers=True)
def _normal(out: Layout, mean: Value, deviation: Value) -> Value:
    return _drawn(nn.random_normal, out.shape, opmath(out.dtype), 0, 1) * deviation + mean


@_random("bernoulli.default bernoulli.Tensor")
def _bernoulli(out: Layout, x: Value, chances: Value | None = None) -> Value:
    return _unit(out) < (x if chances is None else chances)


@_random("cauchy")
def _cauchy(out: Layout, x: Value, median: float, width: float) -> Value:
    return median + width * nn.tan(math.pi * (_unit(out) - 0.5))


@_random("geometric")
def _geometric(out: Layout, x: Value, chance: float) -> Value:
    return nn.floor(nn.log1p(-_unit(out)) / math.log1p(-chance)) + 1


@_random("random")
def _integers(out: Layout, x: Value, *bounds: int | None) -> Value:
    low, high = (0, 0, *bounds)[-2:] if bounds else (0, None)
    if high is None and out.dtype.is_floating_point:
        high = round(2 / torch.finfo(out.dtype).eps) + 1
    elif high is None:
        high = 2 if out.dtype is torch.bool else min(torch.iinfo(out.dtype).max + 1, 2**63 - 1)
    return _drawn(nn.random_integers, out.shape, out.dtype, low, high)


@_random("randperm")
def _permutation(out: Layout, count: int) -> Value:
    first, second = (_drawn(nn.random_integers, [count], torch.int32, 0, 2**31) for _ in range(2))
    order = nn.argsort(first, 0, False)
    return nn.take(order, 0, nn.argsort(second, 0, False))


@_random("native_dropout")
def _dropout(out: Layout, x: Value, chance: float, is_training: bool | None) -> Any:
    if is_training is False:
        return x, full(out.shape, torch.bool, True)
    is_kept = ~_drawn(nn.random_bernoulli, out.shape, torch.bool, chance)
    return where(is_kept, x.widened() * (1 / (1 - chance) if chance < 1 else 0.0), 0), is_kept


@_random("multinomial")
def _multinomial(out: Layout, weights: Value, count: int, replaces: bool) -> Value:
    """The winners of a race in which each class takes an exponential time."""
    weights = weights.widened()
    if not replaces or count == 1:
        times = _drawn(nn.random_exponential, weights.shape, weights.dtype, 1)
        return nn.topk(weights / nn.clip_scalar(times, 1e-30, math.inf), count, -1, True)[1]
    if weights.size * count > 2**28:
        raise Declined
    shape = (*out.shape, weights.shape[-1])
    times = nn.clip_scalar(_drawn(nn.random_exponential, shape, weights.dtype, 1), 1e-30, math.inf)
    return nn.argmax(nn.unsqueeze(weights, -2) / times, [-1], False)


@_random("rrelu_with_noise")
def _rrelu(out: Layout, x: Value, noise: Value, low: float, high: float, *rest: Any) -> Any:
    if not rest[0]:
        return nn.leaky_relu(x, (low + high) / 2), noise
    slopes = where(x <= 0, _unit(out) * (high - low) + low, 1)
    return x * slopes, slopes
