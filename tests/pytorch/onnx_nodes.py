"""Models of one node, for old opsets and for options in combination."""

from itertools import product

import numpy
from onnx import helper

generator = numpy.random.default_rng(0)


def floats(*shape):
    return generator.standard_normal(shape).astype("f4")


def integers(*values):
    return numpy.array(values, "i8")


def node(op_type, opset, *inputs, outputs=1, **attributes):
    """A model and its inputs. An input that is None is left out."""
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    given = [(name, x) for name, x in zip(names, inputs, strict=True) if name]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given
    ]
    results = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(outputs)]
    made = helper.make_node(op_type, names, [result.name for result in results], **attributes)
    graph = helper.make_graph([made], f"{op_type}-{opset} {attributes}", ports, results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return model, [x for _, x in given]


def windows():
    x = floats(2, 4, 7, 6)
    for padding in (
        {"pads": [1, 0, 0, 1]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
    ):
        settings = padding | {"strides": [2, 1], "kernel_shape": [3, 2]}
        yield node("Conv", 11, x, floats(6, 2, 3, 2), floats(6), group=2, **settings)
        yield node("ConvTranspose", 11, x, floats(4, 3, 3, 2), floats(6), group=2, **settings)
        for flag in 0, 1:
            yield node("MaxPool", 12, x, outputs=2, storage_order=flag, **settings)
            yield node("AveragePool", 19, x, count_include_pad=flag, **settings)
    settings = {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    yield node("AveragePool", 19, x, dilations=[1, 2], count_include_pad=1, **settings)
    yield node("MaxPool", 12, x, dilations=[2, 1], **settings)
    weight = floats(4, 3, 3, 3)
    yield node(
        "ConvTranspose", 11, x, weight, strides=[3, 2], pads=[1, 2, 1, 0], output_padding=[2, 1]
    )
    yield node("ConvTranspose", 11, x, weight, strides=[2, 2], output_shape=[12, 13])


def resizes():
    x, scales = floats(1, 2, 5, 8), numpy.array([1, 1, 1.75, 0.5], "f4")
    transforms = (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "asymmetric",
        "align_corners",
    )
    for mode, transform in product(("nearest", "linear", "cubic"), transforms):
        settings = {"mode": mode, "coordinate_transformation_mode": transform}
        yield node("Resize", 19, x, None, None, integers(1, 2, 8, 3), **settings)
        if transform != "align_corners":  # there the standard's own tests and ONNX Runtime differ
            yield node("Resize", 19, x, None, scales, **settings)
    for mode, policy in product(("linear", "cubic"), ("stretch", "not_larger", "not_smaller")):
        yield node(
            "Resize",
            19,
            x,
            None,
            None,
            integers(4, 3),
            axes=[3, 2],
            mode=mode,
            antialias=1,
            keep_aspect_ratio_policy=policy,
        )
    crop = numpy.array([0, 0, 0.4, 0.6, 1, 1, 1.2, 1.7], "f4")
    yield node(
        "Resize",
        19,
        x,
        crop,
        None,
        integers(1, 2, 3, 4),
        mode="linear",
        extrapolation_value=9.0,
        coordinate_transformation_mode="tf_crop_and_resize",
    )
    yield node("Resize", 10, x, scales)
    yield node("Upsample", 7, x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")


def recurrences():
    lengths = numpy.array([5, 2, 4], "i4")
    for (op_type, gates), direction in product(
        (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("reverse", "bidirectional")
    ):
        n, rows = 1 + (direction == "bidirectional"), gates * 4
        inputs = [
            floats(5, 3, 2),
            floats(n, rows, 2),
            floats(n, rows, 4) / 2,
            floats(n, 2 * rows),
            lengths,
            floats(n, 3, 4),
        ]
        inputs += [floats(n, 3, 4), floats(n, 12)] if op_type == "LSTM" else []
        special = {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op_type, {})
        for settings in {}, special | {"clip": 1.5}:
            yield node(
                op_type,
                14,
                *inputs,
                outputs=2 + (gates == 4),
                hidden_size=4,
                direction=direction,
                **settings,
            )


def old_opsets():
    x = floats(2, 3, 4)
    yield node("Clip", 7, x, min=-0.5)
    yield node("Pad", 7, x, pads=[0, 1, -1, 1, 0, 2], value=3.0)
    yield node("Slice", 9, x, starts=[1, -3], ends=[99, -1], axes=[1, 2])
    yield node("Split", 11, x, outputs=2, axis=-1, split=[1, 3])
    yield node("Squeeze", 11, x[:1], axes=[-3])
    yield node("Unsqueeze", 11, x, axes=[-1, 0])
    yield node("TopK", 9, x, outputs=2, k=2)
    yield node("ReduceSum", 11, x, axes=[0, -1], keepdims=0)
    yield node("Scatter", 9, x, numpy.ones((2, 1, 4), "i8"), floats(2, 1, 4), axis=1)
    for op_type, opset in product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13)):
        yield node(op_type, opset, x, axis=1)


def others():
    x = floats(2, 4, 3, 5)
    yield node(
        "Slice", 13, x, integers(99, -2), integers(-99, 0), integers(1, -1), integers(-3, -1)
    )
    yield node("Pad", 19, x, integers(4, 2), None, integers(-1), mode="edge")
    yield node("GatherND", 13, x, integers([[1, -1]], [[3, 0]]), batch_dims=1)
    yield node(
        "ScatterND", 18, x, integers([1, 2], [0, -1], [1, 2]), floats(3, 3, 5), reduction="max"
    )
    yield node("CumSum", 14, x, numpy.array(-2), exclusive=1, reverse=1)
    yield node("LRN", 13, x, size=3, alpha=0.5)
    yield node("MeanVarianceNormalization", 13, x)
    yield node("GlobalLpPool", 13, x, p=3)
    yield node("Shrink", 9, x, bias=0.2)
    yield node("SpaceToDepth", 13, floats(1, 2, 4, 6), blocksize=2)
    yield node(
        "MaxUnpool",
        11,
        floats(1, 1, 2, 2),
        integers([[[5, 7], [13, 15]]]),
        kernel_shape=[2, 2],
        strides=[2, 2],
    )
    yield node("Attention", 23, x, floats(2, 2, 6, 5), floats(2, 2, 6, 7), floats(3, 6))
    cache = floats(2, 1, 2, 4), floats(2, 1, 2, 4)
    yield node(
        "Attention",
        23,
        floats(2, 3, 8),
        floats(2, 3, 4),
        floats(2, 3, 4),
        None,
        *cache,
        outputs=3,
        q_num_heads=2,
        kv_num_heads=1,
        is_causal=1,
    )


def volumes():
    x, window = floats(2, 4, 5, 6, 4), {"kernel_shape": [2, 3, 2], "strides": [2, 2, 1]}
    uneven = {"pads": [1, 0, 0, 0, 1, 1]}
    yield node("Conv", 18, x, floats(6, 2, 2, 3, 2), floats(6), group=2, **window, **uneven)
    transposed = window | uneven | {"output_padding": [1, 0, 0]}
    yield node("ConvTranspose", 18, x, floats(4, 3, 2, 3, 2), floats(3), **transposed)
    for order in 0, 1:
        yield node("MaxPool", 18, x, outputs=2, storage_order=order, **window, **uneven)
    yield node("AveragePool", 19, x, ceil_mode=1, **window)
    yield node("LpPool", 18, x, p=3, ceil_mode=1, **window, **uneven)


def regions():
    x, images = floats(2, 3, 9, 8), integers(1, 0, 1)
    boxes = numpy.array([[0, 1, 15, 13], [-4, 3, 5, 25], [2, 2, 2.5, 3]], "f4")
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    for ratio, corners in product((0, 2), ("half_pixel", "output_half_pixel")):
        options = {"sampling_ratio": ratio, "coordinate_transformation_mode": corners}
        yield node("RoiAlign", 16, x, boxes, images, **sizes, **options)
    limits = integers(5), numpy.array([0.2], "f4"), numpy.array([-0.5], "f4")
    yield node("NonMaxSuppression", 11, floats(2, 30, 4), floats(2, 3, 30), *limits)
    yield node("Unique", 11, (floats(2, 9, 1) > 0).astype("f4"), outputs=4, axis=1, sorted=0)


def activations():
    names = ["HardSigmoid", "Tanh", "ScaledTanh", "Sigmoid", "LeakyRelu", "Affine"]
    numbers = {"activation_alpha": [0.3, 0.8, 0.1, 0.7], "activation_beta": [0.4, 1.5, -0.2]}
    options = {"activations": names, "direction": "bidirectional", "hidden_size": 2}
    yield node("LSTM", 14, floats(4, 2, 3), floats(2, 8, 3), floats(2, 8, 2), **options, **numbers)


FAMILIES = windows, resizes, recurrences, old_opsets, others, volumes, regions, activations
