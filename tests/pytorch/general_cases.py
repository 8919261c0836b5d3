"""The ops of ops.h and the activations, written with nngrad and with PyTorch."""

import ctypes
import math
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from binding import Tensor
from cases import case, integers, normal, op, uniform


def add_functions():
    names = "neg reciprocal square abs sign floor ceil trunc round exp exp2 expm1 sin cos tan atan "
    names += "sinh cosh tanh asinh erf lgamma digamma relu sigmoid detach zeros_like ones_like"
    for name in names.split():
        op(name, getattr(torch, name), [uniform(-4, 4, 3, 11)])
    for name in "sqrt rsqrt log log2 log10 log1p lgamma digamma".split():
        op(name, getattr(torch, name), [normal(33).mul(3).exp()])
    for name in "asin acos atanh".split():
        op(name, getattr(torch, name), [uniform(-0.95, 0.95, 33)])
    op("acosh", torch.acosh, [uniform(1.1, 9, 33)])
    for name in "isnan isinf isfinite".split():
        op(name, getattr(torch, name), [torch.tensor([0, math.nan, -math.inf, 1e30])])
    x = 3 * normal(2, 3, 5)
    for name in "gelu silu softplus".split():
        op(name, getattr(F, name), [x])
    op("gelu_tanh", partial(F.gelu, approximate="tanh"), [x])
    op("step", lambda x: (x > 0).to(x.dtype), [x])
    op("leaky_relu", F.leaky_relu, [x], 0.25)
    op("elu", F.elu, [x], 0.7)
    op("prelu", F.prelu, [x, normal(3)])
    op("not", torch.logical_not, [integers(0, 3, 9)])
    for name, axis in product(("softmax", "log_softmax", "cumsum"), (0, 1, -1)):
        op(name, getattr(torch, name), [x], axis)
    for dtype in torch.float32, torch.int32, torch.bool:
        op("cast", torch.Tensor.to, [x], dtype)


def add_arithmetic():
    names = {
        name: getattr(torch, name)
        for name in """add sub mul div fmod minimum maximum atan2 not_equal
        less less_equal greater greater_equal""".split()
    }
    names |= {"mod": torch.remainder, "equal": torch.eq, "and": torch.logical_and}
    names |= {"or": torch.logical_or, "xor": torch.logical_xor}
    names |= {f"{mode}_div": partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")}
    for name, theirs in names.items():
        op(name, theirs, [3 * normal(2, 1, 5), normal(3, 5)])
        op(
            name,
            theirs,
            [integers(-9, 9, 2, 5), torch.tensor([-3, -1, 2, 4, 7], dtype=torch.int32)],
        )
    op("maximum", torch.maximum, [normal(30).round(), normal(30).round()])
    op("pow", torch.pow, [uniform(0.1, 3, 2, 5), normal(5)])
    op("pow", torch.pow, [integers(-4, 5, 9), integers(0, 6, 9)])
    for name in "add sub mul div".split():
        op(f"{name}_scalar", getattr(torch, name), [normal(7)], 0.3)
    for exponent in -3, -0.5, 0.0, 1, 2, 2.5, 11:
        op("pow_scalar", torch.pow, [uniform(0.5, 2, 7)], exponent)
    op("clip", torch.clamp, [normal(4, 5), uniform(-1, 0, 5), uniform(0, 1, 4, 1)])
    op("clip_scalar", torch.clamp, [normal(20)], -0.5, 0.7)
    op("where", torch.where, [normal(4, 1) > 0, normal(4, 5), normal(5)])
    case("scalar", lambda nn, x: nn.pow(nn.scalar(0.3), x), lambda x: 0.3**x, normal(5))
    case(
        "integer", lambda nn, x: nn.mul(nn.integer(3), x), lambda x: 3 * x, integers(0, 9, 5).int()
    )


def add_creation():
    op("zeros", lambda dtype, shape: torch.zeros(shape, dtype=dtype), [], torch.int32, (2, 3))
    op("ones", lambda dtype, shape: torch.ones(shape, dtype=dtype), [], torch.bool, (2, 3))
    op("full", lambda dtype, *rest: torch.full(*rest, dtype=dtype), [], torch.float32, (2,), 0.1)
    for dtype in torch.float32, torch.int32:
        op("arange", lambda dtype, *rest: torch.arange(*rest, dtype=dtype), [], dtype, 9, -4, -3)
        op("linspace", lambda dtype, *rest: torch.linspace(*rest, dtype=dtype), [], dtype, -1, 9, 7)
        op("eye", lambda dtype, *rest: torch.eye(*rest, dtype=dtype), [], dtype, 3, 4)
    op(
        "one_hot",
        lambda x, n, dtype: F.one_hot(x, n).to(dtype),
        [integers(0, 5, 2, 3)],
        5,
        torch.int32,
    )
    for name, diagonal in product(("diagflat", "tril", "triu"), (-1, 0, 2)):
        op(name, getattr(torch, name), [normal(2, 3, 4)], diagonal)


def add_reductions():
    x, tied = normal(3, 4, 5), normal(3, 4, 5).round()
    for axes, keep in ((0,), False), ((-1,), True), ((0, 2), False), ((0, 1, 2), True):
        for name in "sum", "mean", "logsumexp":
            op(name, getattr(torch, name), [x], axes, keep)
        for name in "min", "max":
            op(name, getattr(torch, "a" + name), [tied], axes, keep)
        for name in "any", "all":
            op(name, getattr(torch, name), [tied], axes, keep)
        op("sum", torch.sum, [x > 0], axes, keep)
        op("variance", lambda x, a, c, k: x.var(a, correction=c, keepdim=k), [x], axes, 1, keep)
        for order in -2, 0, 0.5, 1, 2, 3, math.inf, -math.inf:
            op("norm", torch.linalg.vector_norm, [x], order, axes, keep)
    op("prod", lambda x, *_: x.prod(), [normal(2, 3)], None, False)
    for axis, flag in product((0, 2), (False, True)):
        for name, values in product(("prod", "argmin", "argmax"), (x, tied)):
            op(name, lambda x, a, k, name=name: getattr(x, name)(a[0], k), [values], (axis,), flag)
        op("sort", lambda x, a, d: x.sort(dim=a, descending=d, stable=True)[0], [tied], axis, flag)
        op(
            "argsort",
            lambda x, a, d: x.argsort(dim=a, descending=d, stable=True),
            [tied.int()],
            axis,
            flag,
        )
        for k in 1, 2:
            op("topk", lambda x, *a: x.topk(*a[:3])[0], [x], k, axis, flag, None)


def split_and_multiply(nn, x):
    parts = (Tensor * 3)()
    nn.split(x, 1, [1, 0, 2], 3, ctypes.byref(parts))
    return nn.mul(parts[0], parts[2])


def add_shapes():
    x = normal(2, 3, 1, 5)
    op("reshape", torch.reshape, [x], (5, -1))
    op("flatten", torch.flatten, [x], 1, -1)
    op("squeeze", torch.squeeze, [x], (2,))
    op("unsqueeze", torch.unsqueeze, [x], -2)
    op("permute", torch.permute, [x], (3, 0, 2, 1))
    op("transpose", torch.transpose, [x], 0, -1)
    op("broadcast", torch.Tensor.expand, [x], (2, -1, 3, 4, 5))
    op("slice", lambda x, *_: x[..., 1:-1:2], [x], 3, 1, -1, 2)
    op("slice", lambda x, *_: x.flip(3)[..., 1::3], [x], 3, -2, -99, -3)
    op("select", torch.select, [x], 1, -1)
    op("flip", torch.flip, [x], (0, 3))
    op("tile", torch.tile, [x], (2, 3, 2))
    for mode, name in enumerate(("constant", "reflect", "replicate", "circular")):
        op(
            "pad",
            lambda x, _, a, b, m, v, name=name: F.pad(x, (a, b), name, v),
            [normal(2, 3, 5)],
            2,
            2,
            3,
            mode,
            0 if mode else 1.5,
        )
    op("pad", lambda x, *_: F.pad(x, (-2, 1)), [x], 3, -2, 1, 0, 0)
    case(
        "concat",
        lambda nn, *xs: nn.concat(list(xs), 2, 1),
        lambda *xs: torch.cat(xs, 1),
        x,
        normal(2, 4, 1, 5),
    )
    case(
        "stack",
        lambda nn, *xs: nn.stack(list(xs), 2, -1),
        lambda *xs: torch.stack(xs, -1),
        x,
        x + 1,
    )
    case("split", split_and_multiply, lambda x: x[:, :1] * x[:, 1:], x)
    modes = {"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}
    for mode, size in product(range(3), ((8, 15), (7, 3), (1, 11))):
        op(
            "resize",
            lambda x, h, w, m: F.interpolate(x, (h, w), **modes[m]),
            [normal(2, 2, 4, 5)],
            *size,
            mode,
        )


def add_indexing():
    x = normal(4, 5, 3)
    op("embedding", lambda table, i: F.embedding(i, table), [normal(5, 3), integers(0, 5, 2, 6)])
    case("take", lambda nn, x, i: nn.take(x, 1, i), lambda x, i: x[:, i], x, integers(0, 5, 2, 4))
    case(
        "gather",
        lambda nn, x, i: nn.gather(x, 1, i),
        lambda x, i: x.gather(1, i),
        x,
        integers(0, 5, 3, 7, 3),
    )
    distinct = normal(3, 5, 2).argsort(1)[:, :4]
    for name, indices in ("scatter", distinct), ("scatter_add", integers(0, 5, 3, 4, 2)):
        case(
            name,
            lambda nn, x, i, s, name=name: getattr(nn, name)(x, 1, i, s),
            lambda x, i, s, name=name: getattr(x, name)(1, i, s),
            x,
            indices,
            normal(3, 4, 2),
        )


def segment_reduce(x, segments, count, how):
    empty = torch.full((len(x), count, x.shape[2]), int(how == "prod"), dtype=x.dtype)
    return empty.scatter_reduce(1, segments[:, None].expand_as(x), x, how, include_self=False)


def add_combinations():
    x, source, places = normal(3, 5, 2), normal(3, 7, 2), integers(0, 4, 7)
    case(
        "index_add",
        lambda nn, x, i, s: nn.index_add(x, 1, i, s),
        lambda x, i, s: x.index_add(1, i, s),
        x,
        places,
        source,
    )
    for number, how in enumerate(("sum", "mean", "prod", "amin", "amax")):
        tied = source.round() + 0.25 if how in ("amin", "amax") else source
        for values in tied, integers(-5, 5, 3, 7, 2):
            case(
                f"segment_reduce {how}",
                lambda nn, x, i, number=number: nn.segment_reduce(x, 1, i, 5, number),
                lambda x, i, how=how: segment_reduce(x, i, 5, how),
                values,
                places,
            )
        for own in False, True:
            case(
                f"scatter_reduce {how} {own}",
                lambda nn, x, i, s, way=(number, own): nn.scatter_reduce(x, 1, i, s, *way),
                lambda x, i, s, how=how, own=own: x.scatter_reduce(1, i, s, how, include_self=own),
                x.round() + 0.25 if own else x,
                integers(0, 5, 3, 7, 2),
                tied,
            )


def add_bits():
    for dtype in torch.int64, torch.int32, torch.uint8:
        limits = torch.iinfo(dtype)
        x, y = (integers(limits.min, limits.max, 9, n).to(dtype) for n in (1, 70))
        op("bitwise_not", torch.bitwise_not, [y])
        for name in "and", "or", "xor":
            op(f"bitwise_{name}", getattr(torch, f"bitwise_{name}"), [x, y])
        for name in "bitwise_left_shift", "bitwise_right_shift":
            op(name, getattr(torch, name), [x, torch.arange(-2, 68).to(dtype)])
    op("bitwise_not", torch.bitwise_not, [normal(7) > 0])
    op("bitwise_xor", torch.bitwise_xor, [normal(7) > 0, normal(3, 1) > 0])
    for axis, shift in (0, 1), (-1, -7), (1, 4):
        op("roll", lambda x, axis, shift: x.roll(shift, axis), [normal(3, 4, 5)], axis, shift)


def add_products():
    for a, b in [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((2, 3, 4), (4,)),
        ((4,), (2, 4, 5)),
        ((3, 1), (1, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (1, 4, 5)),
        ((3, 0), (0, 2)),
    ]:
        op("matmul", torch.matmul, [normal(*a), normal(*b)])
    op("matmul", torch.matmul, [integers(-9, 9, 2, 3, 4), integers(-9, 9, 4, 5)])
    op("affine", F.linear, [normal(2, 3, 4), normal(5, 4), normal(5)])
    op(
        "tensordot",
        lambda a, b, *axes: torch.tensordot(a, b, axes),
        [normal(3, 4, 5), normal(5, 2, 3)],
        (2, 0),
        (0, 2),
    )
    for equation, *shapes in [
        ("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
        ("ii", (4, 4)),
        ("iji->ji", (3, 2, 3)),
        ("...i,...i->...", (2, 1, 4), (3, 4)),
        ("i,j", (3,), (4,)),
        ("ba", (2, 3)),
        ("ab, bc, cd -> da", (2, 3), (3, 4), (4, 5)),
        ("ij,ij->", (1, 3), (2, 3)),
        ("a...b,bZ", (2, 3, 4), (4, 5)),
        ("ij,k->i", (2, 3), (4,)),
    ]:
        case(
            f"einsum {equation}",
            lambda nn, *xs, e=equation: nn.einsum(e, list(xs), len(xs)),
            partial(torch.einsum, equation),
            *(normal(*shape) for shape in shapes),
        )


FAMILIES = [add_functions, add_arithmetic, add_creation, add_reductions, add_shapes]
FAMILIES += [add_indexing, add_combinations, add_bits, add_products]
