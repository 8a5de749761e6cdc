"""Convolutions and pooling."""

import numpy as np

from .draw import F32, I64, MICROSOFT, generates, i64


def sliding(d, rank):
    """The attributes of a window. Strides may exceed the kernel."""
    kernel, auto_pad = d.ints(rank, 1, 3), d.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    is_same = "SAME" in str(auto_pad)
    return {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "strides": d.maybe(d.ints(rank, 1, d.pick(2, 3, 6)), 0.8),
        # With SAME, the CPU provider's pooling leaves dilations out of the padding.
        "dilations": None if is_same and "Pool" in d.op else d.maybe(d.ints(rank, 1, 2), 0.3),
        "pads": None if auto_pad not in (None, "NOTSET") else d.maybe([d.int(0, size - 1) for size in kernel * 2], 0.7),
    }


def convolution_shapes(d, rank=None):
    """The shapes of the input and the weights, and the attributes."""
    rank, groups = rank or d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 3)
    window, inputs, outputs = sliding(d, rank), d.pick(1, 2, 8), d.pick(1, 3, 8)
    if window["pads"] and d.chance(0.2):
        window["pads"] = d.ints(2 * rank, 0, 4)
    weights = [groups * outputs, inputs, *window["kernel_shape"]]
    attributes = {**window, "kernel_shape": d.maybe(window["kernel_shape"]), "group": groups}
    return [d.size(0, 2), groups * inputs, *d.shape(rank, 1, 9)], weights, attributes


def _convolution(d, rank=None):
    (x, weights, attributes), dtype = convolution_shapes(d, rank), d.dtype()
    return [d.spiked(x, dtype), d.tensor(weights, dtype), d.maybe(d.tensor(weights[:1], dtype))], attributes


@generates("Conv")
def conv(d):
    inputs, attributes = _convolution(d, d.pick(None, None, None, 4))
    return d.case(inputs, **attributes)


@generates("FusedConv", domain=MICROSOFT)
def fused_conv(d):
    inputs, attributes = _convolution(d)
    choices = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.1],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }
    name = d.pick(None, "HardSwish", *choices)
    return d.case(inputs, activation=name, activation_params=choices.get(name), **attributes)


@generates("NhwcConv", domain=MICROSOFT)
def nhwc_conv(d):
    (x, weights, bias), attributes = _convolution(d, 2)
    case = d.case([np.moveaxis(x, 1, 3), np.moveaxis(weights, 1, 3), bias], **attributes)
    case.reference = lambda on_cpu: [np.moveaxis(on_cpu("Conv", [x, weights, bias], **case.attributes), 1, 3)]
    return case


@generates("ConvTranspose")
@generates("ConvTransposeWithDynamicPads", domain=MICROSOFT)
def conv_transpose(d):
    (x, weights, attributes), dtype = convolution_shapes(d), d.dtype()
    rank, groups = len(x) - 2, attributes["group"]
    strides, bias = attributes["strides"] or [1] * rank, d.maybe(d.tensor(weights[:1], dtype))
    x[2:] = d.shape(rank, 1, 4)
    inputs = [d.spiked(x, dtype), d.tensor([x[1], weights[0] // groups, *weights[2:]], dtype), bias]
    shape = [size * stride + d.int(-1, 2) for size, stride in zip(x[2:], strides, strict=True)]
    extra = d.maybe([d.int(0, stride - 1) for stride in strides])
    if d.domain:
        inputs.insert(2, i64(attributes["pads"] or [0] * 2 * rank))
    return d.case(inputs, output_padding=extra, output_shape=d.maybe(shape, 0.3), **attributes)


def _counts(sizes, window):
    rank = len(sizes)
    pads = np.reshape(window["pads"] or [0] * 2 * rank, (2, rank)).sum(0)
    spans = (np.array(window["kernel_shape"]) - 1) * (window["dilations"] or 1) + 1
    return np.maximum((sizes + pads - spans) // (window["strides"] or 1) + 1, 1).tolist()


@generates("DeformConv")
def deform_conv(d):
    (x, weights, bias), attributes = _convolution(d, 2)
    counts = _counts(x.shape[2:], {**attributes, "kernel_shape": weights.shape[2:]})
    sets = d.pick(1, attributes["group"])
    taps = sets * weights.shape[2] * weights.shape[3]
    offsets = d.mixed(d.tensor([len(x), 2 * taps, *counts], x.dtype), [0, -1, 1, 50])
    mask = d.maybe(d.tensor([len(x), taps, *counts], x.dtype, 0, 1))
    # Whether an infinity with a weight of 0 counts depends on the order of the arithmetic.
    return d.case([d.tensor(x.shape, x.dtype), weights, offsets, bias, mask], offset_group=sets, **attributes)


@generates("Col2Im")
def col2im(d):
    sizes = d.shape(d.int(1, 3), 5, 7)
    # The CPU provider misplaces dilated blocks unless they have two axes.
    window = sliding(d, len(sizes)) | ({} if len(sizes) == 2 else {"dilations": None})
    shape = [d.size(0, 2), d.size(1, 2) * np.prod(window["kernel_shape"]), np.prod(_counts(sizes, window))]
    return d.case([d.tensor(shape, d.dtype()), i64(sizes), i64(window["kernel_shape"])], **window)


@generates("CausalConvWithState")
def causal_conv(d):
    (batch, channels, length), taps, dtype = d.shape(3, 1), d.int(1, 4), d.dtype()
    shapes = [[batch, channels, length], [channels, 1, taps], d.maybe([channels]), d.maybe([batch, channels, taps - 1])]
    return d.case([shape and d.tensor(shape, dtype) for shape in shapes], 2, activation=d.pick(None, "none", "silu"))


@generates("AveragePool", "LpPool", "MaxPool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def pool(d):
    rank, dtype = d.pick(1, 2, 2, 3), d.dtype()
    window = sliding(d, rank)
    # Dilated taps could miss a smaller image, and the CPU provider's maximum of nothing is finite.
    least = 2 if d.op == "MaxPool" and window["dilations"] and window["pads"] else 1
    shape = [d.size(0, 2), d.size(1, 3), *d.shape(rank, least, 9)]
    x = (d.pick(d.ties, d.tensor) if "Max" in d.op else d.spiked)(shape, dtype)
    flags = {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    return d.case([x], d.int(1, 2), p=d.pick(None, 1, 2, 3), **flags, **window)


@generates("MaxUnpool")
def max_unpool(d):
    rank = d.int(1, 3)
    x, window = d.tensor(d.shape(2 + rank, 1, 3), F32), sliding(d, rank)
    pads = np.reshape(window["pads"] or [0] * 2 * rank, (2, rank)).sum(0)
    shape = [*x.shape[:2], *((np.array(x.shape[2:]) - 1) * (window["strides"] or 1) + window["kernel_shape"] - pads)]
    indices = d.tensor(x.shape, I64, 0, max(np.prod(shape) - 1, 0))
    return d.case([x, indices, d.maybe(np.add(shape, [0, 0, *d.ints(rank, 0, 1)]))], **window)
