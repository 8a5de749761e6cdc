"""Elementwise operators, against NumPy in float64 where accuracy is the question and the CPU provider elsewhere."""

import math

import numpy as np
import pytest

from harness import check, check_op, const, op_model, parse, random, run_op, vulkan_session

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, math.pi, math.pi / 2, 88.9, -89.3, 710.2]
FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Log": np.log,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tan": np.tan,
    "Tanh": np.tanh,
}


def every_size(dtype):
    """Numbers of every exponent, many near 1 and where functions change their method, and the special ones."""
    info = np.finfo(dtype)
    sizes = [np.geomspace(float(info.tiny) * 16, float(info.max) / 2, 3001), np.linspace(0, 8, 2001)]
    sizes += [1 + sign * np.geomspace(float(info.eps), 0.5, 100) for sign in (1, -1)]
    return np.concatenate([*sizes, *(-size for size in sizes), EDGES]).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 4e-15)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_at_every_size(name, dtype, tolerance):
    x = every_size(dtype)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(dtype)
    [actual] = run_op(name, [x], opset=22)
    # Devices may flush subnormals. An exponential magnifies the rounding of its argument, as Vulkan allows for.
    close = np.isclose(actual, expected, rtol=tolerance, atol=np.finfo(dtype).tiny * 4, equal_nan=True)
    if name in ("Cosh", "Exp", "Sigmoid", "Sinh", "Softplus"):
        close |= (np.abs(x) > 8) & np.isclose(actual, expected, rtol=tolerance * 16, atol=0)
    # Below 10^5, the angle of a float32 is reduced to an absolute error, which shows only beside a zero or a pole.
    if name in ("Cos", "Sin", "Tan") and dtype == np.float32:
        with np.errstate(all="ignore"):
            close |= (np.abs(x) > 1) & (
                np.abs(np.arctan(actual, dtype=float) - np.arctan(expected, dtype=float)) < 2e-7
            )
    assert close.all(), np.stack([x, actual, expected], axis=1)[~close][:8]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_pow_follows_c_at_the_edges(dtype, tolerance):
    values = np.array([*EDGES[:7], 0.3, -0.3, 2, -2, 3, -3, 2.5, 7.25, 65, -66], dtype)
    with np.errstate(all="ignore"):
        expected = np.power(values[:, None], values)
    [actual] = run_op("Pow", [values[:, None], values])
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=np.finfo(dtype).tiny)


def test_an_integer_keeps_its_digits_in_a_power_by_a_float():
    check_op("Pow", [np.array([3, 2**24 + 1, 144], np.int64), np.array([30, 1, 0.5], np.float32)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("Elu", {"alpha": 0.7}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("HardSwish", {}),
        ("LeakyRelu", {"alpha": 0.1}),
        ("Mish", {}),
        ("Selu", {}),
        ("Shrink", {"lambd": 0.7, "bias": 0.2}),
        ("Softsign", {}),
        ("ThresholdedRelu", {"alpha": 0.3}),
    ],
)
def test_activations(name, attributes, dtype):
    check_op(name, [random(3, 67, dtype=dtype) * 3], **attributes)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float32])
def test_mod_takes_the_right_sign(dtype, fmod):
    limit = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1e30
    values = np.array([limit, -limit, 7, -7, 3, -3, 1, -1]).astype(dtype)
    [actual] = run_op("Mod", [values[:, None], values], opset=28 if dtype == np.float32 else 21, fmod=fmod)
    expected = (np.fmod if fmod else np.mod)(values[:, None], values)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("divisor", [3, -7, 2**32 - 1, 2**32 + 1])
def test_long_integers_are_divided_on_both_sides_of_32_bits(divisor):
    model = parse("(int64[N] x) => (int64[N] y, int64[N] z) { y = Div(x, by)  z = Mod(x, by) }", by=divisor)
    check(model, {"x": np.array([0, 5, -5, 2**31, 2**32 - 1, 2**32, 2**32 + 2, 2**40 + 7, -(2**40) - 7])})


def test_mod_of_a_size_pads_to_a_multiple():
    model = parse(
        """(float[N] x) => (float[M] y) {
            size = Shape(x)  short = Neg(size)  after = Mod(short, eight)
            pads = Concat<axis = 0>(zero, after)  y = Pad(x, pads)
        }""",
        eight=[8],
        zero=[0],
    )
    check(model, *({"x": random(size)} for size in (5, 8, 13, 1)))


def test_the_mean_of_float16_does_not_overflow():
    [actual] = run_op("Mean", [np.full(5, 60000, np.float16)] * 3)
    np.testing.assert_array_equal(actual, 60000)


def test_prelu_broadcasts_its_slope():
    check_op("PRelu", [random(2, 19, 5, 3), const(random(19, 1, 1))])


def test_floats_round_to_the_nearest_four_bit_integer():
    model = parse("(float[N] x) => (int8[N] y) { small = Cast<to = 22>(x)  y = Cast<to = 3>(small) }")
    [actual] = vulkan_session(model).run(None, {"x": np.array([-7.6, -2.5, 0.4, 1.5, 6.7], np.float32)})
    np.testing.assert_array_equal(actual, [-8, -2, 0, 2, 7])


def test_dropout_drops_its_share_only_in_training():
    x = random(200, 200)
    model, feeds = op_model("Dropout", [x, np.float32(0.25), np.bool_(True)], outputs=2)
    session = vulkan_session(model)
    y, mask = session.run(None, feeds)
    assert abs(mask.mean() - 0.75) < 0.02
    np.testing.assert_allclose(y, np.where(mask, x / 0.75, 0), rtol=1e-6)
    y, mask = session.run(None, {**feeds, "x2": np.asarray(False)})
    assert mask.all()
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("rows", [1, 40])
def test_float64_may_follow_a_product_inside_its_kernel(rows):
    nodes = "p = MatMul(x, w)  d = Cast<to = 11>(p)  e = Tanh(d)  y = Cast<to = 1>(e)"
    check(parse(f"(float[N, 8] x) => (float[N, 8] y) {{ {nodes} }}", w=random(8, 8)), {"x": random(rows, 8)})


def gelu_by_erf(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def gelu_by_tanh(x):
    return x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("body", "function"),
    [
        ("s = Sigmoid(x)  y = Mul(s, x)", lambda x: x / (1 + np.exp(-x))),
        ("n = Neg(x)  s = Sigmoid(n)  y = Mul(x, s)", lambda x: x / (1 + np.exp(x))),
        ("y = Gelu(x)", gelu_by_erf),
        ('y = Gelu<approximate = "tanh">(x)', gelu_by_tanh),
    ],
)
def test_gated_activations_at_every_float16(body, function):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    [actual] = vulkan_session(parse(f"(float16[N] x) => (float16[N] y) {{ {body} }}")).run(None, {"x": x})
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, function(x.astype(np.float64)), rtol=1e-3, atol=1e-7)
