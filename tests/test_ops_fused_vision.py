"""Group norms with channels last, and the com.microsoft operators of vision models."""

import math

import numpy as np
import pytest

from harness import assert_close, check, check_op, const, cpu_session, op_model, parse, random, vulkan_session

MICROSOFT = "com.microsoft"


def run(op, inputs, **attributes):
    model, feeds = op_model(op, inputs, domain=MICROSOFT, **attributes)
    return vulkan_session(model).run(None, feeds)


def group_norm(x, groups, scale, bias):
    """In f64, with channels last."""
    grouped = x.astype(np.float64).reshape(len(x), -1, groups, x.shape[-1] // groups)
    standard = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    return standard.reshape(x.shape) * scale + bias


@pytest.mark.parametrize(
    ("shape", "groups", "dtype", "last"),
    [
        ((2, 8, 8, 40), 4, np.float16, 1),
        ((2, 7, 11, 6), 3, np.float32, 1),
        ((1, 129, 131, 8), 2, np.float32, 1),
        ((2, 3, 3, 8), 8, np.float32, 1),
        ((2, 7, 11, 6), 3, np.float32, 0),
    ],
)
def test_group_norm_with_silu(shape, groups, dtype, last):
    # The offset would cancel a variance that is taken from plain squares, and they would overflow in f16.
    x, scale, bias = (random(*shape) * 20 + 300).astype(dtype), random(shape[-1]), random(shape[-1], seed=1)
    axis = 3 if last else 1
    inputs = [np.moveaxis(x, 3, axis), const(scale), const(bias)]
    (actual,) = run("GroupNorm", inputs, groups=groups, activation=1, channels_last=last)
    expected = group_norm(x, groups, scale, bias)
    assert_close(np.moveaxis(actual, axis, 3), (expected / (1 + np.exp(-expected))).astype(dtype))


@pytest.mark.parametrize("skip_shape", [(2, 6, 8, 8), (2, 1, 1, 8), (2, 8)])
def test_skip_group_norm(skip_shape):
    x, skip, (scale, shift, bias) = random(2, 6, 8, 8), random(*skip_shape, seed=1), random(3, 8)
    actual = run("SkipGroupNorm", [x, scale, shift, skip, bias], groups=2, activation=0, outputs=2)
    total = x + (skip if skip.ndim == 4 else skip[:, None, None]) + bias
    assert_close(actual[0], group_norm(total, 2, scale, shift).astype(np.float32))
    assert_close(actual[1], total)


@pytest.mark.parametrize("grouped", [[0, 4, -1], [0, 24, -1], [0, 48, -1], [-1, 3, 2]])
def test_instance_norm_between_reshapes(grouped):
    model = parse(
        """(float[N, 8, H, W] x) => (float[N, 24, H, W] y) {
            t = Conv(x, w)  shape = Shape(t)  u = Reshape(t, grouped)
            v = InstanceNormalization<epsilon = 0.1>(u, scale, bias)  y = Reshape(v, shape) }""",
        w=random(24, 8, 1, 1),
        grouped=np.array(grouped),
        scale=random(grouped[1]),
        bias=random(grouped[1], seed=1),
    )
    check(model, *({"x": random(n, 8, h, w)} for n, h, w in [(2, 8, 8), (1, 6, 7), (3, 2, 2)]))


@pytest.mark.parametrize(
    ("name", "parameters"), [("Relu", None), ("LeakyRelu", [0.1]), ("Clip", [-1.0, 6.0]), ("HardSigmoid", [0.1, 0.4])]
)
def test_fused_conv(name, parameters):
    inputs = [random(2, 9, 6, 5), const(random(7, 9, 3, 3)), const(random(7)), random(2, 7, 4, 3)]
    check_op("FusedConv", inputs, domain=MICROSOFT, activation=name, activation_params=parameters)


def test_nhwc_conv():
    x, w, bias = random(2, 8, 6, 5), random(6, 4, 3, 2), const(random(6))
    attributes = {"group": 2, "pads": [1, 0, 0, 1], "strides": [2, 1]}
    model, feeds = op_model("Conv", [x, const(w), bias], **attributes)
    (actual,) = run("NhwcConv", [np.moveaxis(x, 1, 3), const(np.moveaxis(w, 1, 3)), bias], **attributes)
    assert_close(np.moveaxis(actual, 3, 1), cpu_session(model).run(None, feeds)[0])


def test_biases():
    x, skip, bias = random(2, 5, 12), random(2, 5, 12, seed=1), random(12)
    assert_close(run("BiasAdd", [x, bias, skip])[0], x + bias + skip)
    value, gate = np.split((x + bias).astype(np.float64), 2, -1)
    expected = value * gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
    assert_close(run("BiasSplitGelu", [x, bias])[0], expected.astype(np.float32))
