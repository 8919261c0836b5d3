"""The ops of functional.h, written with nngrad and with PyTorch."""

from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from cases import case, integers, normal, op, uniform, with_options


def add_convolutions():
    variants = [
        {},
        {"stride": (2, 1), "padding": (1, 2)},
        {"groups": 4, "padding": (1, 1)},
        {"stride": (2, 3), "padding": (2, 0), "dilation": (2, 1), "groups": 2},
    ]
    for n, settings, window in product((1, 2), variants, ((3, 2), (1, 1))):
        groups, x = settings.get("groups", 1), normal(2, 4, *(7, 6)[:n])
        theirs = {k: v if k == "groups" else v[:n] for k, v in settings.items()}
        with_options(
            f"conv{n}d",
            "conv",
            settings,
            partial(getattr(F, f"conv{n}d"), **theirs),
            [x, normal(8, 4 // groups, *window[:n]), normal(8)],
        )
        if "stride" in settings:
            settings, theirs = (
                settings | {"output_padding": (1, 0)},
                theirs | {"output_padding": (1, 0)[:n]},
            )
        with_options(
            f"conv_transpose{n}d",
            "conv",
            settings,
            partial(getattr(F, f"conv_transpose{n}d"), **theirs),
            [x, normal(4, 8 // groups, *window[:n]), normal(8)],
        )
    with_options(
        "conv2d",
        "conv",
        {"padding": (1, 0), "padding_end": (0, 2)},
        lambda x, w, b: F.conv2d(F.pad(x, (0, 2, 1, 0)), w) + b,
        [normal(2, 5, 5), normal(3, 2, 3, 3), normal(3, 4, 5)],
    )


def add_pools():
    variants = [
        {},
        {"stride": (2, 1), "padding": (1, 1)},
        {"stride": (2, 3), "padding": (1, 1), "ceil_mode": True},
    ]
    for n, settings in product((1, 2), variants):
        x, window = normal(2, 3, *(6, 8)[:n]), (3, 2)[:n]
        theirs = {k: v if k == "ceil_mode" else v[:n] for k, v in settings.items()} | {
            "kernel_size": window
        }
        for dilation in 1, 2:
            pool = partial(getattr(F, f"max_pool{n}d_with_indices"), dilation=dilation, **theirs)
            for suffix, output in ("", 0), ("_indices", 1):
                with_options(
                    f"max_pool{n}d{suffix}",
                    "pool",
                    settings | {"dilation": (dilation,) * 2},
                    lambda x, pool=pool, output=output: pool(x)[output],
                    [x.round()],
                    *window,
                )
        for counts in False, True:
            with_options(
                f"avg_pool{n}d",
                "pool",
                settings | {"count_padding": counts},
                partial(getattr(F, f"avg_pool{n}d"), count_include_pad=counts, **theirs),
                [x],
                *window,
            )
    for n in 1, 2:
        x = normal(2, 3, *(6, 8)[:n])
        for size in (1, 1), (3, 5), (4, 3), (9, 11):
            op(
                f"adaptive_avg_pool{n}d",
                lambda x, *s: getattr(F, f"adaptive_avg_pool{len(s)}d")(x, s),
                [x],
                *size[:n],
            )
        op(
            f"max_unpool{n}d",
            lambda x, i, *s: getattr(F, f"max_unpool{len(s)}d")(x, i, 2, output_size=s),
            getattr(F, f"max_pool{n}d_with_indices")(x, 2),
            *x.shape[2:],
        )


def batch_norm(x, mean, variance, weight, bias, epsilon):
    """Spelled out, since PyTorch's own has no gradient for the statistics."""
    return ((x.mT - mean) / (variance + epsilon).sqrt() * weight + bias).mT


def add_norms():
    x, pair = normal(20, 6, 5) + 3, [normal(6), normal(6)]
    op("batch_norm", batch_norm, [x, normal(6), uniform(1, 2, 6), *pair], 1e-3)
    op(
        "batch_norm_training",
        lambda x, w, b, e, *_: F.batch_norm(x, None, None, w, b, True, eps=e),
        [x, *pair],
        1e-3,
        None,
        None,
    )
    case(
        "layer_norm",
        lambda nn, x, w, b: nn.layer_norm(x, 2, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, (6, 5), w, b),
        x,
        normal(6, 5),
        normal(6, 5),
    )
    case(
        "rms_norm",
        lambda nn, x, w: nn.rms_norm(x, 1, w, 1e-3),
        lambda x, w: F.rms_norm(x, (5,), w, 1e-3),
        x,
        normal(5),
    )
    case(
        "group_norm",
        lambda nn, x, w, b: nn.group_norm(x, 3, w, b, 1e-5),
        lambda x, w, b: F.group_norm(x, 3, w, b),
        x,
        *pair,
    )
    op("normalize", F.normalize, [x], 2, 1, 1e-12)
    op("dropout", F.dropout, [x], 0.5, False)


def rotary(x, first, base, interleaved):
    pairs = x.shape[-1] // 2
    speeds = base ** (-torch.arange(pairs, dtype=x.dtype) / pairs)
    angles = (first + torch.arange(x.shape[-2]))[:, None] * speeds
    return rotate_pairs(x, angles.cos(), angles.sin(), interleaved)


def rotate_pairs(x, cos, sin, interleaved):
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = a * cos - b * sin, a * sin + b * cos
    return torch.stack(turned, -1 if interleaved else -2).flatten(-2)


def add_attention():
    attention = partial(F.scaled_dot_product_attention, enable_gqa=True)
    for heads in 4, 2:
        qkv = [normal(2, 4, 5, 8), normal(2, heads, 7, 8), normal(2, heads, 7, 3)]
        with_options("attention", "attention", {"scale": 0.5}, partial(attention, scale=0.5), qkv)
        with_options(
            "attention", "attention", {"causal": True}, partial(attention, is_causal=True), qkv
        )
        with_options(
            "attention",
            "attention",
            {"causal": True, "causal_offset": 2},
            partial(attention, attn_mask=torch.ones(5, 7).tril(2).bool()),
            qkv,
        )
        with_options(
            "attention",
            "attention",
            {"window": 2, "causal_offset": 1},
            partial(attention, attn_mask=torch.ones(5, 7).tril(2).triu(0).bool()),
            qkv,
        )
        for mask in normal(4, 1, 7), normal(5, 7) > 0:
            case(
                "attention with a mask",
                lambda nn, q, k, v, m: nn.attention(q, k, v, nn.options("attention", mask=m)),
                attention,
                *qkv,
                mask,
            )
    for interleaved in False, True:
        op("rotary", rotary, [normal(2, 3, 5, 8)], 3, 100.0, interleaved)
        op("rotate_pairs", rotate_pairs, [normal(2, 5, 8), normal(5, 4), normal(5, 4)], interleaved)


def weighted_loss(name, field, theirs, inputs, weight, **settings):
    def ours(nn, x, y):
        given = nn.upload(weight.float())
        return getattr(nn, name)(x, y, nn.options("loss", **{field: given}, **settings))

    case(
        f"{name} {field} {settings}",
        ours,
        lambda x, y: theirs(x, y, weight.float().to(x.dtype)),
        *inputs,
    )


def add_losses():
    with_options(
        "affine_cross_entropy",
        "loss",
        {"ignore_index": 2},
        lambda x, weight, target: F.cross_entropy(x @ weight.T, target, ignore_index=2),
        [normal(9, 4), normal(5, 4), torch.arange(9) % 5],
    )
    chances, logits, classes = uniform(0.05, 0.95, 4, 5), normal(4, 5, 3), integers(0, 5, 4, 3)
    for number, reduction in enumerate(("mean", "sum", "none")):
        for name, theirs, settings in [
            ("mse", F.mse_loss, {}),
            ("mae", F.l1_loss, {}),
            ("huber", F.huber_loss, {"delta": 0.3}),
            ("bce", F.binary_cross_entropy, {}),
            ("bce_with_logits", F.binary_cross_entropy_with_logits, {}),
        ]:
            with_options(
                f"{name}_loss",
                "loss",
                settings | {"reduction": number},
                partial(theirs, reduction=reduction, **settings),
                [chances, uniform(0, 1, 4, 5)],
            )
        for target, smoothing in product((classes, normal(4, 5, 3).softmax(1)), (0, 0.2)):
            settings = {"label_smoothing": smoothing} | (
                {"ignore_index": 1} if target is classes else {}
            )
            theirs = partial(F.cross_entropy, reduction=reduction, **settings)
            with_options(
                "cross_entropy", "loss", settings | {"reduction": number}, theirs, [logits, target]
            )
            weighted_loss(
                "cross_entropy",
                "weight",
                theirs,
                [logits, target],
                uniform(1, 2, 5),
                reduction=number,
                **settings,
            )
        weighted_loss(
            "nll_loss",
            "weight",
            partial(F.nll_loss, reduction=reduction),
            [logits, classes],
            uniform(1, 2, 5),
            reduction=number,
        )
    weighted_loss(
        "bce_with_logits_loss",
        "positive_weight",
        lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        [normal(4, 5), chances],
        uniform(1, 2, 5),
    )


FAMILIES = [add_convolutions, add_pools, add_norms, add_attention, add_losses]
