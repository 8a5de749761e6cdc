"""Resize and Upsample."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from harness import assert_close, check, check_op, const, op_model, parse, random, vulkan_session
from kernel_names import kernels

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def scales(*factors):
    return const(factors, np.float32)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(transform, mode):
    x = random(2, 3, 9, 14)
    check_op("Resize", [x, None, scales(1, 1, 2.3, 0.6)], mode=mode, coordinate_transformation_mode=transform)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_breaks_ties_as_told(transform, rounding):
    inputs = [random(1, 2, 9, 8, dtype=np.uint8), None, None, np.array([1, 2, 36, 2])]
    check_op("Resize", inputs, nearest_mode=rounding, coordinate_transformation_mode=transform)


@pytest.mark.parametrize(
    ("x", "inputs", "attributes"),
    [
        (random(1, 3, 97, 61), [None, None, const([1, 3, 10, 80])], {"mode": "linear", "antialias": 1}),
        (random(1, 3, 40, 61), [None, scales(1, 1, 0.3, 0.5)], {"mode": "cubic", "antialias": 1, "exclude_outside": 1}),
        (
            random(1, 3, 6, 5),
            [None, scales(1, 1, 3, 2)],
            {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        ),
        (random(1, 2, 4, 5, 6), [None, scales(1, 1, 1.5, 2, 0.5)], {"mode": "linear"}),
        (random(1, 8, 5, 6, dtype=np.float16), [None, scales(1, 1, 2, 2)], {"mode": "linear"}),
        (random(1, 2, 7, 5), [None, None, const([9, 9])], {"axes": [3, 2], "keep_aspect_ratio_policy": "not_larger"}),
        (random(1, 2, 7, 5), [None, None, const([1, 2, 1, 1])], {"mode": "linear"}),
        (random(0, 2, 3, 3), [None, scales(1, 1, 2, 2)], {}),
        (random(1, 2, 7, 5), [scales(1, 1, 0.6, 2.5)], {"opset": 10}),
        (random(1, 2, 7, 5), [scales(1, 1, 2, 1.5)], {"opset": 10, "mode": "linear"}),
        (random(1, 2, 7, 5), [scales(), scales(), const([1, 2, 9, 3])], {"opset": 11}),
    ],
)
def test_variants(x, inputs, attributes):
    check_op("Resize", [x, *inputs], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("wrap", [const, np.asarray])
def test_crop(mode, wrap):
    inputs = [random(1, 2, 9, 7), wrap(np.float32([0, 0, 0.21, -0.2, 1, 1, 1.3, 0.8])), None, const([1, 2, 6, 11])]
    check_op("Resize", inputs, mode=mode, coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0)


def test_upsample():
    check_op("Upsample", [random(1, 2, 3, 4)], scales=[1.0, 1.0, 2.0, 3.0], opset=7)
    check_op("Upsample", [random(1, 2, 3, 4), scales(1, 1, 2, 1.5)], mode="linear", opset=9)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_other_types_follow_the_reference(dtype):
    model, feeds = op_model("Resize", [random(1, 2, 5, 6, dtype=dtype), None, scales(1, 1, 2, 4)], mode="cubic")
    assert_close(vulkan_session(model).run(None, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0], 1e-6)


@pytest.mark.parametrize("factor", [2, 0.7, 1 / 3, 25 / 41])
def test_sizes_are_those_of_a_product_in_f32(factor):
    model = parse("(float[1, 2, L] x) => (float[1, 2, M] y) { y = Resize(x, , s) }", s=np.float32([1, 1, factor]))
    session, lengths = vulkan_session(model), [10, 30, 41, 82, 90, 123]
    found = [session.run(None, {"x": random(1, 2, length)})[0].shape[2] for length in lengths]
    assert found == [int(np.float32(length) * np.float32(factor)) for length in lengths]


def test_fed_sizes_between_convolutions():
    model = parse(
        """(float[N, 8, H, W] x, int64[4] size) => (float[N, 8, A, B] y) {
            t = Conv(x, w)  u = Resize<mode = "linear">(t, , , size)  y = Conv(u, w) }""",
        w=random(8, 8, 1, 1),
    )
    cases = [(1, 4, 5, 8, 10), (2, 7, 3, 5, 9), (1, 6, 6, 6, 13), (1, 1, 1, 3, 2)]
    check(model, *({"x": random(n, 8, h, w), "size": np.array([n, 8, a, b])} for n, h, w, a, b in cases))


def test_interpolated_positions_stay_exact_along_a_long_axis():
    x = random(70001)
    model, feeds = op_model("Resize", [x, None, None, const([100003])], mode="linear")
    expected = np.interp((np.arange(100003) + 0.5) * 70001 / 100003 - 0.5, np.arange(70001), x)
    assert_close(vulkan_session(model).run(None, feeds)[0], expected.astype(np.float32))


@pytest.mark.parametrize(
    ("factors", "message"), [([1, 0], "a scale is 0"), ([1, np.nan], "a scale is NaN"), ([2], "1 scales for 2 axes")]
)
def test_bad_scales(factors, message):
    model, feeds = op_model("Resize", [random(2, 3), None, np.float32(factors)])
    with pytest.raises(Exception, match=message):
        vulkan_session(model).run(None, feeds)


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners"])
def test_a_large_enlargement_takes_one_axis_at_a_time(transform):
    model = parse(
        f"""(float16[1, 8, H, W] x) => (float16[] y) {{
            t = Conv(x, w)  y = Resize<mode = "linear", coordinate_transformation_mode = "{transform}">(t, , s) }}""",
        w=random(21, 8, 1, 1, dtype=np.float16) / 4,
        s=np.float32([1, 1, 8, 6.5]),
    )
    large, small = ({"x": random(1, 8, *size, dtype=np.float16)} for size in ((33, 40), (3, 1)))
    check(model, large, small)
    assert len(kernels(model, large)) == len(kernels(model, {"x": large["x"][..., :9, :9]})) + 1
