"""Element-wise ops, their backward ops, and their forms for lists of tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..layout import Layout
from ..rules import RULES, Declined, Rule, lowers, overloads, with_in_place
from ..values import Value, full, known, nn, number, opmath, scaled, where
from .forward import gradient
from .sums import sum_of_terms

Formula = Callable[..., Value]


def _power(base: Value, exponent: Value) -> Value:
    if known(exponent) is not None and base.dtype.is_floating_point and not base.is_number:
        return nn.pow_scalar(base, known(exponent))
    return nn.pow(base, exponent)


def _divide(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    return {None: nn.div, "floor": nn.floor_div, "trunc": nn.trunc_div}[rounding_mode](a, b)


def _add(a: Value, b: Value, factor: Any = 1, *, alpha: Any = 1) -> Value:
    return a + scaled(scaled(b, factor), alpha)


def _subtract(a: Value, b: Value, factor: Any = 1, *, alpha: Any = 1) -> Value:
    return a - scaled(scaled(b, factor), alpha)


def _lerp(a: Value, b: Value, weight: Value) -> Value:
    near, far = a + weight * (b - a), b - (b - a) * (1 - weight)
    if known(weight) is not None:
        return near if abs(known(weight)) < 0.5 else far
    return where(nn.abs(weight) < 0.5, near, far)


def _clip(x: Value, low: Any = None, high: Any = None) -> Value:
    return nn.clip(x, *(None if bound is None else number(bound) for bound in (low, high)))


def _is_negative(x: Value) -> Value:
    """-0 counts."""
    return (x < 0) | (1 / x < 0)


_GELUS = {"none": nn.gelu, "tanh": nn.gelu_tanh}
_CONTINUED_FROM, _CONTINUED_TERMS = 2.0, 48


def _scaled_tail(x: Value) -> Value:
    """exp(x²) erfc(x) from Laplace's continued fraction, where 1 - erf(x) would cancel."""
    fraction = x
    for term in range(_CONTINUED_TERMS // (1 if x.dtype is torch.float64 else 3), 0, -1):
        fraction = x + (term / 2) / fraction
    return 1 / (math.sqrt(math.pi) * fraction)


def _erfc(x: Value) -> Value:
    return where(x > _CONTINUED_FROM, nn.exp(-x * x) * _scaled_tail(x), 1 - nn.erf(x))


def _erfcx(x: Value) -> Value:
    return where(x > _CONTINUED_FROM, _scaled_tail(x), nn.exp(x * x) * (1 - nn.erf(x)))


def _inverse_erf(size: Value, rest: Value) -> Value:
    """The x >= 0 with erf(x) = size and erfc(x) = rest: Winitzki's guess, then Newton's method."""
    shape, log_rest = 0.147, nn.log(rest)
    log_square = log_rest + nn.log1p(size)
    middle = 2 / (math.pi * shape) + log_square / 2
    x = nn.sqrt(nn.maximum(nn.sqrt(middle * middle - log_square / shape) - middle, number(0)))
    for _ in range(3):
        ratio = _erfcx(x)
        inner = (size - nn.erf(x)) * nn.exp(x * x)
        outer = (nn.log(ratio) - x * x - log_rest) * ratio
        x = x + where(size < 0.5, inner, outer) * (math.sqrt(math.pi) / 2)
    return where(rest.equals(0), math.inf, x)


def _ndtri(p: Value) -> Value:
    rest = 2 * nn.minimum(p, 1 - p)
    return nn.sign(p - 0.5) * math.sqrt(2) * _inverse_erf(1 - rest, rest)


# One op of nngrad's, which computes 16-bit floats in f32 by itself.
_DIRECT = """
    abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf exp exp2 expm1 floor lgamma log
    log10 log1p log2 neg reciprocal relu sigmoid sign silu sin sinh sqrt tan tanh trunc
    atan2 maximum minimum fmod bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift
    bitwise_right_shift"""

# Their arguments are cast to the dtype in which the result is computed.
_FORMULAS: dict[str, Formula] = {
    "add": _add,
    "sub": _subtract,
    "rsub": lambda a, b, factor=1, *, alpha=1: _subtract(b, a, factor, alpha=alpha),
    "mul": nn.mul,
    "div": _divide,
    "floor_divide": nn.floor_div,
    "remainder": nn.mod,
    "pow": _power,
    "lerp": _lerp,
    "addcmul": lambda x, a, b, factor=1, *, value=1: x + scaled(scaled(a, factor), value) * b,
    "addcdiv": lambda x, a, b, factor=1, *, value=1: x + scaled(scaled(a, factor), value) / b,
    "clamp hardtanh": _clip,
    "clamp_min": _clip,
    "clamp_max": lambda x, high: _clip(x, None, high),
    "fmax": lambda a, b: where(nn.isnan(b) | (a > b), a, b),
    "fmin": lambda a, b: where(nn.isnan(b) | (a < b), a, b),
    "copysign": lambda a, b: where(_is_negative(b), -nn.abs(a), nn.abs(a)),
    "hypot": lambda a, b: nn.norm(nn.stack([a + 0 * b, b + 0 * a], 0), 2, [0], False),
    # Hidden from the rewrite of a spelled-out norm, whose inner values the backward pass needs.
    "rsqrt": lambda x: nn.detach(nn.rsqrt(x)),
    "sgn": nn.sign,
    "frac": lambda x: x - nn.trunc(x),
    "round.default": nn.round,
    "angle": lambda x: where(x < 0, math.pi, where(nn.isnan(x), x, 0)),
    "erfc": _erfc,
    "special_erfcx": _erfcx,
    "erfinv": lambda y: nn.sign(y) * _inverse_erf(nn.abs(y), 1 - nn.abs(y)),
    "special_ndtri": _ndtri,
    "__lshift__": nn.bitwise_left_shift,
    "__rshift__": nn.bitwise_right_shift,
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "hardsigmoid": lambda x: _clip(x + 3, 0, 6) * (1 / 6),
    "hardswish": lambda x: x * _clip(x + 3, 0, 6) * (1 / 6),
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, nn.softplus(x * beta) / beta),
    "mish": lambda x: x * nn.tanh(nn.softplus(x)),
    "threshold_backward": lambda g, x, limit: where(x <= limit, 0, g),
    "leaky_relu_backward": lambda g, x, slope, _: where(x > 0, g, g * slope),
    "hardtanh_backward": lambda g, x, low, high: where((x <= low) | (x >= high), 0, g),
    "hardsigmoid_backward": lambda g, x: where((x > -3) & (x < 3), g * (1 / 6), 0),
    "hardswish_backward": lambda g, x: where(x <= -3, 0, where(x < 3, g * (x * (1 / 3) + 0.5), g)),
    "hardshrink_backward softshrink_backward": lambda g, x, gap: where(nn.abs(x) <= gap, 0, g),
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "silu_backward": lambda g, x: gradient(nn.silu, x, g),
    "gelu_backward": lambda g, x, *, approximate: gradient(_GELUS[approximate], x, g),
    "native_dropout_backward": lambda g, mask, scale: g * mask * scale,
}

# Their arguments keep their dtypes.
_TESTS: dict[str, Formula] = {
    "eq": nn.equal,
    "ne": nn.not_equal,
    "lt": nn.less,
    "le": nn.less_equal,
    "gt": nn.greater,
    "ge": nn.greater_equal,
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_xor": nn.xor,
    "logical_not": lambda x: ~x,
    "isnan": nn.isnan,
    "isinf": nn.isinf,
    "signbit": _is_negative,
}


def _casting(formula: Formula, widen: Callable[[torch.dtype], torch.dtype]) -> Formula:
    """A formula as a lowering. It takes the formula's keyword arguments."""

    def lower(out: Layout, *args: Any, **options: Any) -> Value:
        dtype = widen(out.dtype)
        is_alone = all(x.is_number for x in args if isinstance(x, Value))
        is_cast = [isinstance(x, Value) and (is_alone or not x.is_number) for x in args]
        return formula(
            *(x.to(dtype) if c else x for x, c in zip(args, is_cast, strict=True)), **options
        )

    return functools.wraps(formula)(lower) if hasattr(formula, "__code__") else lower


def _over_lists(lower: Formula) -> Any:
    """The lowering of the _foreach op, whose arguments are lists or serve every element."""

    @functools.wraps(lower)
    def lower_all(out: Layout, *args: Any, **options: Any) -> list[Value]:
        tensors = next(x for x in args if isinstance(x, list))
        rows = [[x[at] if isinstance(x, list) else x for x in args] for at in range(len(tensors))]
        if any(x.dtype is not out.dtype for x in tensors):
            raise Declined
        return [lower(out, *row, **options) for row in rows]

    return lower_all


def _like_list(*args: Any, **options: Any) -> list[torch.Tensor]:
    """Covers lists of floats that need no broadcasting or promotion."""
    first, *others = [x for x in args if isinstance(x, list) and isinstance(x[0], torch.Tensor)]
    types = [(x.shape, x.dtype) for x in first]
    if not first[0].is_floating_point() or any(
        isinstance(x, torch.Tensor) and x.dim() for x in args
    ):
        raise Declined
    if any([(x.shape, x.dtype) for x in other] != types for other in others):
        raise Declined
    return [torch.empty_like(x) for x in first]


def _register(names: str, lower: Formula) -> None:
    lowers(names, numbers=True)(lower)
    lists = with_in_place(" ".join(f"_foreach_{name}" for name in names.split()))
    rule = Rule(_over_lists(lower), numbers=True, infer=_like_list)
    RULES.update(dict.fromkeys(overloads(lists), rule))


for _name in _DIRECT.split():
    _register(_name, _casting(getattr(nn, _name), lambda dtype: dtype))
for _name, _formula in _FORMULAS.items():
    _register(_name, _casting(_formula, opmath))
for _name, _formula in _TESTS.items():
    lowers(_name, numbers=True)(functools.partial(lambda test, out, *args: test(*args), _formula))
_register("zero", lambda out, x: full(x.shape, out.dtype))


@lowers("add.Tensor", numbers=True)
def _accumulate(out: Layout, a: Value, b: Value, *, alpha: Any) -> Value:
    plain = _casting(_add, opmath)(out, a, b, alpha=alpha)
    return sum_of_terms(a, b, plain) if known(alpha) == 1 else plain


@lowers("gelu")
def _gelu(out: Layout, x: Value, *, approximate: str) -> Value:
    return _GELUS[approximate](x)


@lowers("round.decimals")
def _round_decimals(out: Layout, x: Value, *, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    x = x.widened()
    return nn.round(x * scale) / scale if decimals >= 0 else nn.round(x / scale) * scale


@lowers("where.self", numbers=True)
def _where(out: Layout, condition: Value, a: Value, b: Value) -> Value:
    return where(condition.to(torch.bool), a.to(out.dtype), b.to(out.dtype))


@lowers("masked_fill", numbers=True)
def _masked_fill(out: Layout, x: Value, mask: Value, value: Value) -> Value:
    return where(mask, value.to(out.dtype), x)


@lowers("fill", numbers=True)
def _fill(out: Layout, x: Value, value: Value) -> Value:
    return value


@lowers("copy")
def _copy(out: Layout, x: Value, source: Value, non_blocking: bool) -> Value:
    return source


@lowers("clone _to_copy")
def _clone(out: Layout, x: Value) -> Value:
    return x
