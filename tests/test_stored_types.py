"""Floats of 8 bits or fewer, and 2-bit integers, against ml_dtypes and ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from conformance.judge import open_session, run_session
from harness import parse, vulkan_session

SIGNED = {
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8e5m2": ml_dtypes.float8_e5m2,
    "float8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "float4e2m1": ml_dtypes.float4_e2m1fn,
}
E8M0 = ml_dtypes.float8_e8m0fnu
TYPES = {**SIGNED, "float8e8m0": E8M0}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_code(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


def run(text, *inputs, **weights):
    model = parse(text, opset=24, **weights)
    return run_session(vulkan_session(model), model, inputs)


def assert_same(actual, expected):
    """Bit for bit, except that any NaN will do."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (actual, expected)))


def boundaries(dtype, source):
    """Every value, every tie, the one past the largest value too, and the neighbours of all those."""
    values = np.unique(np.abs(every_code(dtype).astype(np.float64)))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    limits = np.finfo(source)
    others = [np.inf, limits.max, limits.tiny, limits.smallest_subnormal, values[1] / 4]
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, others]).astype(source)
    points = np.concatenate([points, np.nextafter(points, source(0)), np.nextafter(points, source(np.inf))])
    return np.concatenate([points, -points, [source(np.nan)]])


@pytest.mark.parametrize("name", TYPES)
def test_every_code_has_its_value_as_an_input_and_as_a_weight(name):
    codes = every_code(TYPES[name])
    text = f"""({name}[n] x) => (float[n] a, float16[n] h, float[m] c) {{
        a = Cast<to=1>(x)  h = Cast<to=10>(x)  c = Cast<to=1>(w)
    }}"""
    results = run(text, codes, w=codes)
    for actual, dtype in zip(results, [np.float32, np.float16, np.float32], strict=True):
        assert_same(actual, codes.astype(np.float32).astype(dtype))


@pytest.mark.parametrize("name", SIGNED)
@pytest.mark.parametrize(("kind", "source"), [("float", np.float32), ("float16", np.float16)])
def test_casts_round_to_nearest_even(name, kind, source):
    dtype = SIGNED[name]
    x, to = boundaries(dtype, source), onnx_type(dtype)
    text = f"({kind}[n] x) => ({name}[n] y, {name}[n] z) {{ y = Cast<to={to}>(x)  z = CastLike<saturate=0>(x, y) }}"
    saturated, unsaturated = run(text, x)
    assert_same(saturated, numpy_helper.saturate_cast(x.astype(np.float32), dtype))
    assert_same(unsaturated, x.astype(np.float32).astype(dtype))


def test_a_double_is_rounded_once():
    # 1.0625 is the tie between 1 and 1.125, and the nearest f32 to its neighbours.
    x = np.array([np.nextafter(1.0625, 0), 1.0625, np.nextafter(1.0625, 2), 1e300, -1e-300, 2**-9, np.nan])
    [y] = run("(double[n] x) => (float8e4m3fn[n] y) { y = Cast<to=17>(x) }", x)
    assert_same(y, np.array([1, 1, 1.125, 448, -0.0, 2**-9, np.nan]).astype(y.dtype))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_casts_to_powers_of_two(mode):
    x = np.append(np.abs(boundaries(E8M0, np.float32)), np.float32(0))
    text = f"""(float[n] x) => (float8e8m0[n] y, float8e8m0[n] z) {{
        y = Cast<to=24, round_mode="{mode}">(x)  z = Cast<to=24, round_mode="{mode}", saturate=0>(x)
    }}"""
    saturated, unsaturated = run(text, x)
    # The specification saturates infinity, which the reference does not.
    finite = np.where(np.isinf(x), np.float32(2**127), x)
    assert_same(saturated, numpy_helper.to_float8e8m0(finite, True, mode))
    assert_same(unsaturated, numpy_helper.to_float8e8m0(x, False, mode))


@pytest.mark.parametrize("name", ["float8e4m3fn", "float8e5m2"])
def test_quantising_agrees_with_the_cpu(name):
    text = f"""(float[3, n] x, float[3] s) => ({name}[3, n] q, float[3, n] y) {{
        q = QuantizeLinear<axis=0>(x, s, zero)  y = DequantizeLinear<axis=0>(q, s, zero)
    }}"""
    model = parse(text, opset=21, zero=np.zeros(3, SIGNED[name]))
    inputs = [np.random.default_rng(0).normal(0, 10, (3, 500)).astype(np.float32), np.float32([0.03, 1, 700])]
    results = [run_session(session, model, inputs) for session in (vulkan_session(model), open_session(model, None))]
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("name", ["float8e4m3fn", "float4e2m1"])
def test_a_product_reads_weights_in_blocks_with_powers_of_two_as_scales(name):
    generator = np.random.default_rng(0)
    w = generator.normal(0, 2, (64, 48)).astype(SIGNED[name])
    scales = np.exp2(generator.integers(-3, 3, (2, 48))).astype(E8M0)
    x = generator.normal(size=(5, 64)).astype(np.float32)
    text = """(float[5, 64] x) => (float[5, 48] y) {
        d = DequantizeLinear<axis=0, block_size=32, output_dtype=1>(w, s)  y = MatMul(x, d)
    }"""
    [y] = run(text, x, w=w, s=scales)
    np.testing.assert_allclose(y, x @ (w.astype(float) * scales.astype(float).repeat(32, 0)), atol=1e-3)


@pytest.mark.parametrize("name", ["float8e5m2", "float4e2m1"])
def test_moving_elements_keeps_their_codes(name):
    x = every_code(SIGNED[name])[-15:].reshape(3, 5)
    text = f"({name}[3, 5] x) => ({name}[5, 4] y) {{ t = Transpose(x)  y = Pad(t, pads) }}"
    [y] = run(text, x, pads=np.array([0, 1, 0, 0]))
    np.testing.assert_array_equal(y.view(np.uint8), np.pad(x.view(np.uint8).T, [(0, 0), (1, 0)]))


@pytest.mark.parametrize(("name", "least"), [("int2", -2), ("uint2", 0)])
def test_2_bit_integers_share_bytes_as_inputs_weights_and_outputs(name, least):
    generator = np.random.default_rng(0)
    w = generator.integers(least, least + 4, (37, 27)).astype(getattr(ml_dtypes, name))
    text = f"""({name}[a, b] x) => ({name}[b, a] t, float[37, 27] d, {name}[a, b] q) {{
        t = Transpose(x)  d = DequantizeLinear(w, s, z)  f = Cast<to=1>(x)  q = QuantizeLinear(f, s, z)
    }}"""
    model = parse(text, opset=25, w=w, s=np.float32(0.5), z=np.ones((), w.dtype))
    session = vulkan_session(model)
    for x in (w, w[:3, :3], w[:2, :5], w[:4, :2]):
        t, d, q = run_session(session, model, [x])
        assert_same(t, x.T)
        assert_same(d, (w.astype(np.float32) - 1) / 2)
        assert_same(q, np.clip(2 * x.astype(int) + 1, least, least + 3).astype(w.dtype))
