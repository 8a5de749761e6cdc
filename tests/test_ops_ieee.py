"""Arithmetic gives IEEE's results as the graph writes it, whatever a driver would simplify, approximate or flush."""

import re

import numpy as np
import onnxruntime as ort
import pytest

from harness import cpu_session, parse, random, run_op, vulkan_session

TYPES = {np.float16: "float16", np.float32: "float", np.float64: "double"}
# Each is a graph from x to y that a compiler would be tempted to shorten.
TEMPTING = [
    "y = Sub(x, x)",
    "y = Mul(x, zero)",
    "y = Add(x, zero)",
    "y = Sub(zero, x)",
    "y = Div(x, x)",
    "y = Div(zero, x)",
    "t = Add(x, large)  y = Sub(t, large)",
    "t = Mul(x, huge)  y = Div(t, huge)",
    "t = Mul(x, third)  y = Sub(t, t)",
    "t = Mul(x, x)  u = Mul(t, third)  y = Sub(u, t)",
    "t = Sub(x, one)  u = Neg(t)  y = Div(one, u)",
    "t = Sub(x, x)  u = Equal(t, zero)  y = Where(u, one, large)",
    "t = Less(x, one)  u = Not(t)  y = Where(u, one, x)",
    "t = Greater(x, one)  u = CastLike(t, x)  y = Mul(u, x)",
    "t = Max(x, third)  y = Min(one, t)",
    "t = Sqrt(x)  y = Mul(t, t)",
]
# Each is a graph from x and w to y that must tell a subnormal from zero.
DISCERNING = [
    *(f"t = {name}(x, w)  y = CastLike(t, x)" for name in ("Equal", "Less", "LessOrEqual", "Greater")),
    *(f"y = {name}(x)" for name in ("Sign", "Abs", "Neg", "Relu", "Floor", "Ceil")),
    "t = Greater(x, zero)  y = CastLike(t, x)",
    "t = Less(x, zero)  y = CastLike(t, x)",
    "y = Min(x, one)",
    "t = Cast<to = 9>(x)  y = CastLike(t, x)",
    # Which of two zeros the CPU provider takes depends on the length.
    "t = Min(x, zero)  y = Sign(t)",
    "t = Max(x, w)  y = Sign(t)",
    "t = Min(x, w)  y = Sign(t)",
    "t = Div(x, x)  y = Identity(t)",
    "t = Cast<to = 11>(x)  u = Cast<to = 1>(t)  y = CastLike(u, x)",
]
# The ways to make x from a column that put what follows into each kind of generated code.
PLACES = {
    "elementwise": "x = Identity(column)",
    "epilogue": "x = MatMul(column, ones)",
    "rows": "twice = Concat<axis = 1>(column, column)  x = ReduceMax(twice, last)",
}


def assert_same(actual, expected, name=""):
    """Bit for bit, but for the payload and sign of NaN."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    np.testing.assert_array_equal(actual, expected, err_msg=name)
    signs = [np.signbit(array) & ~np.isnan(array) for array in (actual, expected)]
    np.testing.assert_array_equal(*signs, err_msg=f"the signs of {name}")


def check_each(graphs, start, column, w):
    """Compares graphs with the CPU provider's. Each gives one column of a result, so that one kernel runs them all."""
    dtype, lines = column.dtype.type, [start, "chosen0 = Identity(x)"]
    for index, graph in enumerate(graphs):
        lines.append(re.sub(r"\b[tuy]\b", rf"\g<0>{index}", graph))
        lines.append(f"n{index} = Constant<value_int = {index}>()  is{index} = Equal(which, n{index})")
        lines.append(f"chosen{index + 1} = Where(is{index}, y{index}, chosen{index})")
    info, name = np.finfo(dtype), TYPES[dtype]
    numbers = {"zero": 0, "one": 1, "third": 1 / 3, "large": 1.5 / info.eps, "huge": info.max / 4}
    constants = {key: dtype(value) for key, value in numbers.items()} | {
        "last": [1],
        "ones": np.ones((1, len(graphs)), dtype),
    }
    inputs = f"{name}[N, 1] column, {name}[N, 1] w, int64[{len(graphs)}] which"
    body = "  ".join(lines)
    constants = {key: value for key, value in constants.items() if re.search(rf"\b{key}\b", body)}
    together = parse(f"({inputs}) => ({name}[N, M] chosen{len(graphs)}) {{ {body} }}", **constants)
    # The CPU provider's Where drops the sign of zero.
    outputs = ", ".join(f"{name}[N, ?] y{index}" for index in range(len(graphs)))
    apart = parse(f"({inputs}) => ({outputs}) {{ {body} }}", **constants)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    feeds = {"column": column[:, None], "w": w[:, None], "which": np.arange(len(graphs))}
    [actual] = vulkan_session(together, session_options=options).run(None, feeds)
    for graph, own, expected in zip(graphs, actual.T, cpu_session(apart).run(None, feeds), strict=True):
        assert_same(own, expected[:, 0], graph)


def small_numbers(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny / 2, info.tiny, 1], dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize(
    ("place", "dtype"),
    [(place, dtype) for place in PLACES for dtype in TYPES if (place, dtype) != ("epilogue", np.float64)],
)
def test_arithmetic_is_not_simplified(place, dtype):
    x = np.concatenate([[np.nan, np.inf, -np.inf, 0, 1, -1, 1000], 9 * random(56), [-0.0]]).astype(dtype)
    # ONNX leaves open whether a product's sum starts from 0, which would turn -0 into 0.
    x = x[:-1] if place == "epilogue" else x
    check_each(TEMPTING, PLACES[place], x, x)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_subnormal_is_not_zero(dtype):
    x, w = (grid.ravel() for grid in np.meshgrid(small_numbers(dtype), small_numbers(dtype)))
    check_each(DISCERNING, PLACES["elementwise"], x, w)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_greatest_of_some_subnormals_is_found(dtype):
    x = np.array([[0, 2, 5, 1] * 5, [-4, -1, -3, -2] * 5], dtype) * np.finfo(dtype).smallest_subnormal
    np.testing.assert_array_equal(run_op("ArgMax", [x], axis=1, keepdims=0)[0], [2, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quotients_and_roots_are_rounded_correctly(dtype):
    info = np.finfo(dtype)
    a, b = random(4096, dtype=dtype), random(4096, dtype=dtype, seed=1)
    # Operands at both ends of the range, whose quotients are ordinary.
    scales = np.repeat(np.array([1, 1, info.tiny / 8, info.max / 8], dtype), 1024)
    a, b = a * scales, b * scales
    # The results for these lie closest to the middle of two floats.
    a[:4], b[:4] = [1, 1, 4 - 2 * info.eps, 1 + info.eps], [2 - info.eps, 1 - info.epsneg, 3, 1 - info.epsneg]
    assert_same(run_op("Div", [a, b])[0], a / b)
    with np.errstate(invalid="ignore"):
        assert_same(run_op("Sqrt", [a])[0], np.sqrt(a))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_logarithm_of_a_subnormal_is_finite(dtype):
    x = small_numbers(dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run_op("Log", [x])[0], np.log(x), rtol=4 * np.finfo(dtype).eps)


def test_odd_functions_keep_the_sign_of_zero():
    names = ["Sin", "Tan", "Tanh", "Sinh", "Asin", "Asinh", "Atan", "Atanh", "Erf", "Sqrt", "Round"]
    zeros = np.array([0.0, -0.0], np.float32)
    check_each([f"y = {name}(x)" for name in names], PLACES["elementwise"], zeros, zeros)


def test_float16_is_stored_as_the_nearest_value_or_the_even_one():
    steps = np.arange(0, 0x7C00, 7, dtype=np.uint16)
    low, high = (bits.view(np.float16).astype(np.float32) for bits in (steps, steps + 1))
    x = np.concatenate([low + (high - low) * share for share in (0.25, 0.5, 0.75)])
    with np.errstate(over="ignore"):
        assert_same(run_op("Cast", [x], to=10)[0], x.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_a_widened_integer_compares_with_a_constant(dtype):
    text = f"({np.dtype(dtype)}[N] x) => (bool[N] y) {{ wide = Cast<to = 7>(x)  y = Less(wide, three) }}"
    x = np.array([-128, -1, 0, 2, 3, 127], dtype)
    np.testing.assert_array_equal(vulkan_session(parse(text, three=3)).run(None, {"x": x})[0], x < 3)


def test_a_difference_of_widened_coordinates_compares_with_a_constant():
    x = random(3, 1, 5)
    np.testing.assert_array_equal(run_op("Trilu", [x], upper=0)[0], np.tril(x))
