"""Where ONNX's text is silent or says otherwise, and vonnx follows the CPU provider. docs/operators.md lists these."""

import numpy as np
import pytest
from onnx import TensorProto

from harness import check, check_op, const, op_model, parse, random, run_op

F32 = np.float32
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}
TORCH = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


@pytest.mark.parametrize("end", [np.int64(2**63 - 1), np.int64(2**31 - 1), np.int32(2**31 - 1)])
@pytest.mark.parametrize("wrap", [const, np.asarray])
def test_a_reversing_slice_to_the_greatest_integer_reaches_the_start(end, wrap):
    check_op("Slice", [random(2, 5), *(wrap(np.array([value], end.dtype)) for value in (-2, end, 1, -1))])


@pytest.mark.parametrize(
    ("op", "size", "attributes"),
    [
        ("MaxPool", 8, {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}),
        ("AveragePool", 8, {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}),
        ("MaxPool", 1, {"kernel_shape": [2], "strides": [2]}),
        ("AveragePool", 2, {"kernel_shape": [4], "strides": [3], "count_include_pad": 1}),
        ("AveragePool", 2, {"kernel_shape": [4], "strides": [3], "count_include_pad": 1, "opset": 11}),
        ("LpPool", 12, {"kernel_shape": [2], "strides": [6], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_the_windows_of_pooling(op, size, attributes):
    check_op(op, [random(1, 2, size)], **attributes)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_same_padding_with_a_kernel_below_the_stride(op, auto_pad):
    check_op(op, [random(1, 2, 6, 12), const(random(2, 2, 2, 1))], strides=[3, 6], auto_pad=auto_pad)


@pytest.mark.parametrize(
    ("dtype", "scales", "attributes"),
    [
        (np.uint8, [1, 1, 2, 2], {}),
        (np.int8, [1, 1, 2.3, 3], {}),
        (np.int32, [1, 1, 1, 0.7], {}),
        (np.uint8, [1, 3, 1.7, 1], {}),
        (np.uint8, [1, 1, 0.7, 0.6], {"antialias": 1, "mode": "cubic"}),
    ],
)
def test_interpolated_integers(dtype, scales, attributes):
    check_op("Resize", [random(1, 4, 5, 6, dtype=dtype), None, const(scales, F32)], **{"mode": "linear", **attributes})


def test_integers_with_a_crop_that_is_fed():
    inputs = [random(2, 2, 9, 7, dtype=np.uint8), F32([0, 0, 0.3, -0.1, 1, 1, 0.9, 0.8]), const([1, 1, 2, 0.7], F32)]
    check_op("Resize", inputs, mode="linear", **CROP)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_that_keeps_the_shape_is_a_copy(mode):
    graph = f"""(float[H, W] x) => (float[A, B] y) {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s) }}"""
    check(parse(graph, s=F32([1.3, 1.3])), *({"x": random(*shape)} for shape in [(3, 3), (3, 4), (2, 3)]))


@pytest.mark.parametrize("attributes", [TORCH, {}, {"nearest_mode": "round_prefer_ceil"}, {"nearest_mode": "ceil"}])
def test_nearest_positions_are_rounded_as_in_f32(attributes):
    listed = ", ".join(f'{name} = "{value}"' for name, value in {"mode": "nearest", **attributes}.items())
    model = parse(f"(int32[N] x, int64[1] size) => (int32[M] y) {{ y = Resize<{listed}>(x, , , size) }}")
    sizes = [(old, new) for old in range(2, 50, 3) for new in range(2, 90, 5)] + [(70001, 100003)]
    check(model, *({"x": np.arange(old, dtype=np.int32), "size": np.array([new])} for old, new in sizes))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "Squeeze"])
def test_a_repeated_axis_counts_once(op):
    check_op(op, [random(2, 1, 4), const([1, -2] if op == "Squeeze" else [2, 0, -1])])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("AffineGrid", [random(1, 2, 3), const([1, 1, 1, 3])], {"align_corners": 1}),
        ("ArgMax", [F32([[np.nan, 1, 2], [1, np.nan, 0], [-np.inf, -np.inf, np.nan]])], {"axis": 1}),
        (
            "ArgMin",
            [F32([[np.nan, 1, 2], [1, np.nan, 0], [np.inf, np.inf, np.nan]])],
            {"axis": 1, "select_last_index": 1},
        ),
        ("Clip", [F32([np.inf, -np.inf, np.nan]), const(0, F32)], {}),
        ("Clip", [np.float16([np.inf, -np.inf])], {}),
        ("NonZero", [F32(3)], {}),
        ("OneHot", [np.array([-1, 1]), const(3), const([0, 1])], {"opset": 9}),
        ("Pow", [F32([-1, -1, -2, 2]), np.int32([2**31 - 1, 2**31 - 2, 2**24 + 1, 3])], {}),
        ("QuantizeLinear", [random(999, dtype=np.float16), const(0.0213, np.float16), const(0, np.int8)], {}),
        ("QuantizeLinear", [F32([np.nan, np.inf, 1]), const(1, F32), const(7, np.int8)], {}),
        ("ReduceMean", [random(2, 0), const([1])], {}),
        ("Reshape", [random(0, 5, 2), np.array([0, 0, -1])], {"allowzero": 1}),
        ("RoiAlign", [random(1, 1, 1, 1100), F32([[0, 0, 1100, 1]]), const([0])], {}),
        ("Dropout", [random(3)], {"opset": 10, "outputs": 2}),
        ("MeanVarianceNormalization", [random(2, 3, 4, 5)], {"opset": 8, "across_channels": 1}),
        ("MeanVarianceNormalization", [random(2, 3, 4, 5)], {"opset": 8, "normalize_variance": 0}),
    ],
)
def test_other_results(op, inputs, attributes):
    check_op(op, inputs, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ArgMax", [random()], {}),
        ("Compress", [random(2, 3), random(2, 2, dtype=bool)], {}),
        ("MeanVarianceNormalization", [random(2, 3, 4)], {}),
        ("PRelu", [random(4), random(3, 1)], {}),
        ("Concat", [random(0, 0), random(2, 3), random(2, 1)], {"axis": -1}),
        ("Concat", [random(5, 0, 1), random(0, 0, 0)], {"axis": 1}),
        ("DeformConv", [random(1, 1, 2, 3), random(1, 1, 3, 3), random(1, 18, 1, 1)], {"strides": [2, 2]}),
        ("Conv", [random(1, 2, 6), random(3, 2, 2)], {"strides": [2, 1], "pads": [1, 0, 0, 0]}),
        ("GatherND", [random(2, 4, 3), np.array([[[1]], [[2]], [[0]], [[3]]])], {"batch_dims": 1}),
        ("Gemm", [random(4), random(4, 3)], {}),
        ("NonMaxSuppression", [random(1, 5, 4), random(1, 1, 5), np.array([3, 4]), F32([0.5, 0])], {}),
        ("GatherND", [random(0, 0), np.zeros((3, 1), np.int64)], {}),
        ("Pad", [random(2, 3), np.array([1, 0, 0, 2]), None, np.array([0, -2])], {}),
        ("Pad", [random(2, 0), np.array([0, 1, 0, -1])], {"mode": "edge"}),
        ("ReduceMax", [random(), np.array([-1])], {}),
        ("Reshape", [random(0, 6), np.array([-1, 0, 2])], {"allowzero": 1}),
        ("Shrink", [np.arange(5, dtype=np.uint64)], {"bias": 2.5}),
        ("Softmax", [random(dtype=np.float16)], {"axis": 0}),
        ("Split", [random(6), np.zeros(0, np.int64)], {"outputs": 2}),
        ("Resize", [random(2, 5), F32([0, 0.2, 1, 0.7]), F32([2])], {"axes": [1], **CROP}),
    ],
)
def test_inputs_that_onnx_forbids_but_the_cpu_takes(op, inputs, attributes):
    model, feeds = op_model(op, inputs, **attributes)
    for declared in model.graph.input:
        declared.type.tensor_type.ClearField("shape")
    check(model, feeds)


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        (TensorProto.UINT8, [0, 0, 0, 0, 255, 44]),
        (TensorProto.INT32, [*[-(2**31)] * 4, -1, 300]),
        (TensorProto.INT64, [*[-(2**63)] * 3, 3_000_000_000, -1, 300]),
    ],
)
def test_floats_out_of_range_are_cast_as_on_x86(to, expected):
    assert run_op("Cast", [F32([np.nan, np.inf, -1e30, 3e9, -1.5, 300.7])], to=to)[0].tolist() == expected


def test_the_scales_of_a_fused_integer_product_may_be_swapped():
    inputs = [
        random(4, 3, dtype=np.uint8),
        random(3, 4, dtype=np.uint8),
        random(4),
        random(1),
        None,
        None,
        random(1, 1, 4),
    ]
    check_op("MatMulIntegerToFloat", inputs, domain="com.microsoft")


def test_a_vector_times_matrices_with_a_scale_for_each_column():
    right = [random(2, 5, 3, dtype=np.int8, low=-60, high=60), random(2, 1, 3, low=0.1, high=1)]
    check_op("DynamicQuantizeMatMul", [random(5), *right], domain="com.microsoft")


def test_a_float_index_that_no_integer_holds_is_in_no_class():
    indices = np.array([np.nan, 1e30, -np.inf, 1], np.float32)
    check_op("OneHot", [indices, np.array(3, np.float32), np.array([0, 1], np.float32)])


def test_log_sum_exp_passes_nan_on_beside_an_infinity():
    x = np.array([[np.nan, 1], [np.inf, np.nan], [np.inf, 1]], np.float32)
    np.testing.assert_array_equal(run_op("ReduceLogSumExp", [x, const([1])])[0], [[np.nan], [np.nan], [np.inf]])
