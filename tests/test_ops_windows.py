"""Convolutions, their transposes, and pooling."""

import numpy as np
import pytest

from harness import check, check_op, const, op_model, parse, random, run_op, vulkan_session


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 24, 13), (24, 9, 16), {"strides": [8], "pads": [4, 4]}),
        ((1, 22, 31), (22, 1, 20), {"strides": [5]}),
        ((1, 8, 9), (8, 4, 4), {"strides": [2], "pads": [7, 1]}),
        ((2, 33, 7), (33, 1, 3), {"strides": [2], "pads": [1, 1], "output_padding": [1], "group": 33}),
        ((1, 3, 4, 5), (3, 2, 3, 2), {"strides": [2, 3], "group": 3}),
        ((2, 16, 5, 6), (16, 12, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 8, 5, 6), (8, 8, 2, 2), {"strides": [2, 2], "output_padding": [1, 1]}),
        ((1, 9, 5, 6), (9, 7, 3, 3), {"strides": [2, 2], "pads": [1, 0, 0, 1], "output_padding": [1, 0]}),
        ((2, 6, 5, 6), (6, 5, 3, 2), {"dilations": [2, 3], "group": 2, "pads": [1, 4, 0, 0]}),
        ((2, 6, 5, 4), (6, 2, 3, 3), {"strides": [2, 3], "dilations": [3, 2], "group": 3}),
        ((1, 4, 3, 3), (4, 4, 1, 1), {"strides": [2, 2]}),
        ((1, 4, 3, 4), (4, 3, 3, 4), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 4, 3, 4), (4, 3, 3, 4), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 4, 3, 4), (4, 3, 4, 4), {"strides": [2, 2], "output_shape": [5, 11]}),
        ((2, 4, 3, 4, 2), (4, 3, 2, 3, 2), {"strides": [2, 1, 2], "pads": [0, 1, 0, 0, 1, 1]}),
    ],
)
def test_conv_transpose(x, w, attributes):
    bias = random(w[1] * attributes.get("group", 1))
    check_op("ConvTranspose", [random(*x), const(random(*w)), const(bias)], **attributes)


@pytest.mark.parametrize(("kernel", "groups"), [(4, 1), (3, 2), (3, 8)])
def test_conv_transpose_in_f16_with_fed_weights(kernel, groups):
    inputs = [random(2, 8, 5, 6, dtype=np.float16), random(8, 3, kernel, kernel, dtype=np.float16)]
    check_op("ConvTranspose", inputs, strides=[2, 2], group=groups)


@pytest.mark.parametrize("kernel", [3, 4])
def test_conv_transpose_at_changing_sizes(kernel):
    model = parse(
        """(float[N, 8, H, W] x) => (float[N, 8, A, B] y) {
            t = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, b)  u = Relu(t)  y = Conv(u, v) }""",
        w=random(8, 8, kernel, kernel),
        b=random(8),
        v=random(8, 8, 1, 1),
    )
    check(model, *({"x": random(n, 8, h, w)} for n, h, w in [(1, 1, 1), (2, 5, 3), (1, 4, 9)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 3, 5, 9, 8), (6, 3, 3, 3, 3), {"pads": [1, 1, 1, 1, 1, 1]}),
        ((1, 18, 6, 7, 5), (4, 9, 2, 3, 1), {"group": 2, "strides": [2, 1, 2], "dilations": [2, 1, 1]}),
        ((2, 3, 4, 8, 8), (16, 3, 2, 4, 4), {"strides": [2, 4, 4]}),
        ((1, 8, 4, 5, 6), (8, 1, 3, 3, 3), {"group": 8, "auto_pad": "SAME_UPPER"}),
    ],
)
def test_conv_in_three_dimensions(x, w, attributes, dtype):
    weights = [const(random(*shape, dtype=dtype)) for shape in (w, w[:1])]
    check_op("Conv", [random(*x, dtype=dtype), *weights], **attributes)


def test_col2im():
    inputs = [random(2, 3 * 6, 5 * 3), np.array([9, 8]), const([3, 2])]
    check_op("Col2Im", inputs, strides=[2, 3], dilations=[1, 2], pads=[1, 0, 1, 1])


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 11), {"kernel_shape": [3], "dilations": [2]}),
        ((2, 3, 9, 8), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1}),
        ((1, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_max_pool_finds_the_first_of_equals(shape, attributes, order):
    check_op("MaxPool", [random(*shape).round()], outputs=2, storage_order=order, **attributes)


@pytest.mark.parametrize("shape", ["", ", shape"])
def test_max_unpool_undoes_overlapping_windows(shape):
    window = "<kernel_shape = [3, 3], strides = [2, 2]>"
    model = parse(
        f"""(float[N, 3, H, W] x) => (float[N, 3, A, B] y) {{
            shape = Shape(x)  top, at = MaxPool{window}(x)  y = MaxUnpool{window}(top, at{shape}) }}"""
    )
    check(model, {"x": random(2, 3, 9, 7)}, {"x": random(1, 3, 5, 11)})


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("AveragePool", {"kernel_shape": [3, 4], "strides": [2, 3], "pads": [1, 2, 0, 1], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [2, 1, 1, 1], "count_include_pad": 1, "dilations": [2, 1]}),
        ("MaxPool", {"kernel_shape": [13, 5], "pads": [6, 2, 6, 2]}),
        ("LpPool", {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "p": 3}),
        ("LpPool", {"kernel_shape": [2, 2]}),
        ("GlobalLpPool", {"p": 1}),
        ("GlobalMaxPool", {}),
        ("GlobalAveragePool", {}),
    ],
)
def test_pooling(op, attributes):
    check_op(op, [random(2, 5, 17, 19)], **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ConvTranspose", [random(1, 4, 5), random(3, 2, 2)], {}, "do not fit in 1 groups"),
        ("Col2Im", [random(1, 4, 5), np.array([4, 4]), np.array([2, 2])], {}, "is not the blocks"),
        ("Col2Im", [random(1, 4, 5), np.array([4, 4]), np.array([0, 2])], {}, "must be positive"),
    ],
)
def test_bad_shapes(op, inputs, attributes, message):
    model, feeds = op_model(op, inputs, **attributes)
    for declared in model.graph.input:
        declared.type.tensor_type.ClearField("shape")
    with pytest.raises(Exception, match=message):
        vulkan_session(model).run(None, feeds)


def test_the_maximum_of_a_window_that_misses_the_image_is_minus_infinity():
    (y,) = run_op("MaxPool", [random(1, 2, 1)], kernel_shape=[2], dilations=[2], pads=[1, 1])
    assert y.tolist() == [[[-np.inf], [-np.inf]]]
