"""Quantised operators against the CPU provider, and integer products against exact arithmetic."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from harness import assert_close, check, check_op, const, cpu_session, op_model, parse, random, vulkan_session

MS = {"domain": "com.microsoft"}
U8, I8, F16, F32 = np.uint8, np.int8, np.float16, np.float32
I4, U4 = map(helper.tensor_dtype_to_np_dtype, [TensorProto.INT4, TensorProto.UINT4])


def integers(*shape, dtype=U8, seed=0):
    """Over the type's whole range."""
    low, high = {I4: (-8, 7), U4: (0, 15)}.get(np.dtype(dtype)) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return random(*shape, dtype=np.int64, low=low, high=high + 1, seed=seed).astype(dtype)


def scales(*shape, size=0.02, dtype=F32, seed=0):
    return random(*shape, dtype=dtype, low=size / 2, high=size, seed=seed)


def run(op_type, inputs, options=None, **node):
    model, feeds = op_model(op_type, inputs, **node)
    return vulkan_session(model, options).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [
        (U8, (), {}),
        (I8, (37,), {"axis": 1}),
        (np.int16, (5,), {"axis": -1}),
        (np.uint16, (3, 3, 5), {"axis": 1, "block_size": 16}),
        (I4, (37,), {}),
        (U4, (3, 37, 3), {"axis": 2, "block_size": 2}),
    ],
)
def test_quantise_and_back(dtype, shape, attributes):
    given = ", ".join(f"{name} = {value}" for name, value in {"axis": 1, **attributes}.items())
    model = parse(
        f"""(float[3, 37, 5] x) => (float[3, 37, 5] y) {{
            q = QuantizeLinear<{given}>(x, scale, zero)  y = DequantizeLinear<{given}>(q, scale, zero)
        }}""",
        scale=scales(*shape),
        zero=integers(*shape, dtype=dtype),
    )
    x = random(3, 37, 5)
    x[0, 0] = [np.inf, -np.inf, 1e9, -1e9, 0]
    x[1] /= 20
    feeds = {"x": x}
    expected = ReferenceEvaluator(model).run(None, {"x": np.clip(x, -1e6, 1e6)})[0]
    assert_close(vulkan_session(model).run(None, feeds)[0], expected)


def test_quantising_rounds_halves_to_even():
    for node in {}, MS:
        check_op("QuantizeLinear", [np.arange(-300, 300, dtype=F32) * 1.5, F32(3), I8(1)], **node)


@pytest.mark.parametrize("dtype", [np.int32, I4, U4])
def test_dequantised_weights(dtype):
    weights = integers(33, 7, dtype=dtype)
    assert_close(
        run("DequantizeLinear", [const(weights), scales(33)], axis=0), weights.astype(F32) * scales(33)[:, None]
    )
    check_op("DequantizeLinear", [integers(33, 7), scales(7, dtype=F16), integers(7)])


def test_dynamic_quantisation_at_changing_sizes():
    model = parse("(float[A, B] x) => (uint8[A, B] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }")
    inputs = [random(1, 1), random(37, 385), np.zeros((3, 4), F32), random(5, 9, low=1, high=2), random(2, 140_000)]
    check(model, *({"x": x} for x in inputs))


@pytest.mark.parametrize("shape", [(1,), (1, 1, 70), (2, 2), (300, 1), (140_000, 2), (140_000,)])
def test_dynamic_quantisation_at_fixed_sizes(shape):
    outputs = "uint8[] y, float s, uint8 z"
    model = parse(f"(float{list(shape)} x) => ({outputs}) {{ y, s, z = DynamicQuantizeLinear(x) }}")
    check(model, {"x": random(*shape, low=-3, high=1)}, {"x": random(*shape, low=-1, high=5, seed=1)})


@pytest.mark.parametrize(
    ("left", "right", "zero_points"),
    [
        (integers(2, 19, 384), const(integers(384, 70, dtype=I8)), [U8(131), const(0, I8)]),
        (integers(33, 1537), const(integers(1537, 9)), [integers(33), integers(9)]),
        (integers(2, 1, 5, 700, dtype=I8), integers(3, 700, 6, dtype=I8), []),
        (integers(600), integers(2, 600, 3), [U8(7)]),
        (integers(3, 600), integers(600), []),
        # Sums far beyond what f32 holds exactly.
        (255 - integers(17, 4099) % 2, 255 - integers(4099, 17) % 2, []),
        (integers(0, 300), integers(300, 4), []),
        (integers(3, 0), integers(0, 4), []),
    ],
)
@pytest.mark.parametrize("options", [{}, {"tier": "portable", "fusion": "0"}])
def test_integer_products_are_exact(left, right, zero_points, options):
    a, b, a_zero, b_zero = (np.asarray(getattr(x, "array", x), np.int64) for x in [left, right, *zero_points, 0, 0][:4])
    expected = (a - (a_zero[:, None] if a_zero.ndim else a_zero)) @ (b - b_zero)
    assert_close(run("MatMulInteger", [left, right, *zero_points], options), expected.astype(np.int32))


def test_integer_products_at_changing_depths():
    model = parse("(uint8[M, K] a, uint8[K, 5] b) => (int32[M, 5] y) { y = MatMulInteger(a, b) }")
    check(model, *({"a": integers(m, k), "b": integers(k, 5)} for m, k in [(1, 3), (7, 1000), (2, 259), (3, 258)]))


def test_integer_products_with_a_fixed_depth_on_one_side():
    a, b, zero = integers(3, 384), integers(384, 5), U8(9)
    check(parse("(uint8[M, K] a) => (int32[M, 5] y) { y = MatMulInteger(a, b, z) }", b=b, z=zero), {"a": a})
    check(parse("(uint8[K, 5] b) => (int32[3, 5] y) { y = MatMulInteger(a, b, z) }", a=a, z=zero), {"b": b})


@pytest.mark.parametrize(
    ("shape", "filters", "attributes"),
    [
        ((2, 3, 17, 16), (9, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((1, 129, 6, 7), (10, 129, 3, 3), {"pads": [1, 0, 1, 2]}),
        ((2, 140, 5, 5), (6, 70, 3, 3), {"group": 2}),
        ((1, 12, 9, 9), (12, 1, 3, 3), {"group": 12, "dilations": [2, 2]}),
        ((2, 4, 400), (6, 2, 301), {"group": 2, "pads": [5, 5]}),
        ((1, 20, 4, 4, 4), (3, 20, 3, 3, 3), {}),
    ],
)
def test_integer_convolutions_are_exact(shape, filters, attributes):
    check_op("ConvInteger", [integers(*shape) | 128, const(integers(*filters) | 128), U8(3), U8(1)], **attributes)


def assert_within_a_step(model, feeds):
    """The order of the CPU's multiplications by the scales decides a few ties the other way."""
    actual, expected = vulkan_session(model).run(None, feeds)[0], cpu_session(model).run(None, feeds)[0]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > 5
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1
    assert errors.mean() <= 0.002


def quantized(*shape, seed=0):
    return [integers(*shape, seed=seed), F32(0.02 + seed / 100), U8(120 + seed)]


RESULT = [F32(0.5), U8(130)]
BIAS = const(random(10, dtype=np.int32, low=-9999, high=9999))


@pytest.mark.parametrize(
    ("op_type", "inputs", "node"),
    [
        ("QLinearMatMul", [*quantized(2, 33, 300), const(integers(300, 10)), scales(10), integers(10), *RESULT], {}),
        ("QLinearConv", [*quantized(2, 40, 9, 9), integers(10, 40, 3, 3), scales(10), U8(128), *RESULT, BIAS], {}),
        ("QGemm", [*quantized(33, 300), *quantized(10, 300), BIAS, *RESULT], {"transB": 1, "alpha": 0.5, **MS}),
        ("QLinearAdd", [*quantized(33, 1, 9), *quantized(7, 9, seed=1), F32(0.0437), U8(100)], MS),
        ("QLinearMul", [*quantized(33, 9), *quantized(9, seed=1), F32(0.0437), U8(100)], MS),
        ("QLinearSigmoid", [*quantized(33, 9), F32(1 / 256), U8(0)], MS),
        ("QLinearLeakyRelu", [*quantized(33, 9), F32(0.0137), U8(30)], {"alpha": 0.1, **MS}),
        ("QLinearGlobalAveragePool", [*quantized(2, 33, 5, 5), F32(0.0137), U8(99)], {"channels_last": 0, **MS}),
        ("QLinearConcat", [F32(0.0437), U8(9), *quantized(33, 9), *quantized(33, 2, seed=1)], {"axis": 1, **MS}),
        ("QLinearWhere", [random(9, dtype=bool), *quantized(33, 9), *quantized(9, seed=1), F32(0.0437), U8(9)], MS),
    ],
)
def test_operators_with_quantised_results(op_type, inputs, node):
    assert_within_a_step(*op_model(op_type, inputs, **node))


@pytest.mark.parametrize("opset", [11, 13])
def test_quantised_softmax(opset):
    model, feeds = op_model("QLinearSoftmax", [*quantized(33, 3, 4), F32(1 / 256), U8(0)], axis=1, **MS)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_within_a_step(model, feeds)


def test_integer_products_with_float_results():
    right = [const(integers(300, 24)), const(scales(24)), const(integers(24)), const(random(24))]
    check_op("DynamicQuantizeMatMul", [random(2, 9, 300), *right], **MS)
    check_op("MatMulIntegerToFloat", [integers(2, 9, 300), right[0], F32(0.1), right[1], U8(9), *right[2:]], **MS)
    check_op("QGemm", [*quantized(9, 300), *right[:3]], **MS)
    inputs = [integers(2, 9, 300), right[0], right[3], F32(0.001), right[1], np.int32([9, 5]), U8(128), right[2]]
    check_op("QAttention", inputs, num_heads=2, **MS)


def n_bits(rows, depth, columns, bits, block, zero_points=None, bias=False, dtype=F32, given=const):
    blocks = -(-depth // block)
    zero_points = {
        None: None,
        "packed": given(integers(columns, -(-blocks * bits // 8))),
        "float": given(random(columns, blocks, low=0, high=2**bits - 1, dtype=dtype)),
    }[zero_points]
    weights = [given(integers(columns, blocks, block * bits // 8)), given(scales(columns, blocks, dtype=dtype))]
    inputs = [random(*rows, depth, dtype=dtype), *weights, zero_points, None, given(random(columns, dtype=dtype))]
    return inputs[: 6 if bias else 4], {"K": depth, "N": columns, "bits": bits, "block_size": block, **MS}


@pytest.mark.parametrize("rows", [(1, 1), (3,), (2, 19)])
@pytest.mark.parametrize(
    "weights",
    [
        (576, 70, 4, 32),
        (80, 33, 4, 16, "packed", True),
        (300, 9, 8, 128, "packed"),
        (2048, 5, 4, 256, "float"),
        (200, 40, 2, 64, "packed"),
        (40, 3, 4, 16, "packed", True, F32, np.asarray),
        (256, 40, 4, 64, "packed", True, F16),
    ],
)
def test_matmul_n_bits(rows, weights):
    inputs, node = n_bits(rows, *weights)
    check_op("MatMulNBits", inputs, **node)


@pytest.mark.parametrize(
    ("data", "blocks", "zero_points", "attributes"),
    [
        (integers(50, 96, dtype=I4), (50, 3), None, {}),
        (integers(50, 71, dtype=U4), (50, 3), integers(50, 3, dtype=U4), {}),
        (integers(50, 48), (50, 3), None, {}),
        (integers(50, 48), (50, 3), integers(50, 2), {}),
        (integers(50, 70), (50, 3), integers(50, 3), {"bits": 8}),
        (integers(40, 50, dtype=I4), (2, 50), None, {"gather_axis": 1, "quantize_axis": 0}),
        (integers(50, 7, dtype=I4), (2, 7), integers(2, 7, dtype=I4), {"quantize_axis": 0}),
    ],
)
def test_gather_block_quantized(data, blocks, zero_points, attributes):
    indices = np.array([[0, 49, -1], [17, -50, 33], [48, -49, 2]])
    inputs = [const(data), indices, const(scales(*blocks)), None if zero_points is None else const(zero_points)]
    check_op("GatherBlockQuantized", inputs, block_size=32, **attributes, **MS)


def test_parameters_of_the_wrong_size_are_named():
    with pytest.raises(Exception, match=r"scale or zero point is \[4\], but must be \[3\]"):
        run("DequantizeLinear", [integers(2, 3), scales(4)])
    inputs, node = n_bits((2,), 64, 8, 4, 32)
    with pytest.raises(Exception, match=r"scales are \[8, 3\]"):
        run("MatMulNBits", [*inputs[:2], scales(8, 3)], **node)
