"""The ops on volumes, and grid sampling, written with nngrad and with PyTorch."""

from functools import partial
from itertools import product

import torch.nn.functional as F
from cases import normal, op, with_options


def add_convolutions():
    variants = [
        {},
        {"stride": (2, 1, 2), "padding": (1, 2, 0)},
        {"groups": 4, "padding": (1, 1, 1)},
        {"stride": (3, 2, 1), "padding": (2, 0, 1), "dilation": (2, 1, 2), "groups": 2},
    ]
    x = normal(2, 4, 6, 5, 4)
    for settings, window, outputs in product(variants, ((3, 2, 2), (1, 1, 1)), (4, 8)):
        groups, bias = settings.get("groups", 1), normal(outputs)
        weight = normal(outputs, 4 // groups, *window)
        with_options("conv3d", "conv3d", settings, partial(F.conv3d, **settings), [x, weight, bias])
        padded = settings | ({"output_padding": (1, 0, 1)} if "stride" in settings else {})
        with_options(
            "conv_transpose3d",
            "conv3d",
            padded,
            partial(F.conv_transpose3d, **padded),
            [x[0], normal(4, outputs // groups, *window), bias],
        )


def add_pools():
    variants = [
        {},
        {"stride": (2, 1, 2), "padding": (1, 1, 0)},
        {"stride": (2, 3, 2), "padding": (1, 1, 1), "ceil_mode": True},
    ]
    x, window = normal(2, 3, 6, 8, 5), (3, 2, 2)
    for settings in variants:
        for dilation, output in product(((1, 1, 1), (2, 1, 2)), (0, 1)):
            dilated = settings | {"dilation": dilation}
            with_options(
                ("max_pool3d", "max_pool3d_indices")[output],
                "pool3d",
                dilated,
                lambda x, s=dilated, i=output: F.max_pool3d_with_indices(x, window, **s)[i],
                [x.round()],
                *window,
            )
        for counts in False, True:
            with_options(
                "avg_pool3d",
                "pool3d",
                settings | {"count_padding": counts},
                partial(F.avg_pool3d, kernel_size=window, count_include_pad=counts, **settings),
                [x],
                *window,
            )
    for size in (1, 1, 1), (4, 5, 3), (7, 4, 6):
        op("adaptive_avg_pool3d", lambda x, *size: F.adaptive_avg_pool3d(x, size), [x], *size)
    op(
        "max_unpool3d",
        lambda x, i, *size: F.max_unpool3d(x, i, 2, output_size=size),
        F.max_pool3d_with_indices(x, 2),
        *x.shape[2:],
    )


def resize(x, depth, height, width, mode):
    settings = {"mode": "trilinear", "align_corners": mode == 2} if mode else {}
    return F.interpolate(x, (depth, height, width), **settings)


def add_resizing():
    for size, mode in product(((6, 8, 10), (2, 7, 3)), range(3)):
        op("resize3d", resize, [normal(2, 2, 3, 4, 5)], *size, mode)


def add_sampling():
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    for sizes, mode, padding, corners in product(
        ((5, 4), (3, 5, 4)), modes, paddings, (False, True)
    ):
        if mode == "bicubic" and len(sizes) == 3:
            continue  # PyTorch has none
        with_options(
            "grid_sample",
            "grid_sample",
            {
                "mode": modes.index(mode),
                "padding": paddings.index(padding),
                "align_corners": corners,
            },
            partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=corners),
            [normal(2, 3, *sizes), 1.3 * normal(2, *sizes[::-1], len(sizes))],
        )


FAMILIES = [add_convolutions, add_pools, add_resizing, add_sampling]
