"""A narrow MLP over many rows is one kernel, and what only comes close to that stays two."""

import numpy as np
import pytest

from harness import check, parse, random
from kernel_names import kernels

ROWS, WIDTH, HIDDEN = 25_000, 24, 96
GELU = "d = Div(h, root)  e = Erf(d)  p = Add(e, one)  m = Mul(h, p)  a = Mul(m, half)"
LINEAR = "f = MatMul(x, w1)  h = Add(f, b1)  {activation}  s = MatMul(a, w2)  o = Add(s, b2)  {end}"
POINTWISE = """i = Transpose<perm = [0, 3, 1, 2]>(x)  h = Conv(i, v1, b1)  {activation}  s = Conv(a, v2, b2)
    o = Transpose<perm = [0, 2, 3, 1]>(s)  {end}"""


def mlp(layers=LINEAR, activation=GELU, end="y = Add(o, x)", outputs=""):
    text = f"""(float16[N, 1, L, {WIDTH}] x) => (float16[?, ?, ?, ?] y{outputs}) {{
        {layers.format(activation=activation, end=end)} }}"""
    w1, w2 = random(WIDTH, HIDDEN) / WIDTH**0.5, random(HIDDEN, WIDTH, seed=1) / HIDDEN**0.5
    weights = {"w1": w1, "w2": w2, "v1": w1.T[..., None, None], "v2": w2.T[..., None, None]}
    weights |= {"b1": random(HIDDEN, seed=2), "b2": random(WIDTH, seed=3)}
    weights |= {"root": 2**0.5, "one": 1.0, "half": 0.5}
    return parse(text, **{name: np.asarray(array, np.float16) for name, array in weights.items()})


def rows(count, length):
    return {"x": random(count, 1, length, WIDTH, dtype=np.float16)}


def is_chained(model, feed):
    return any(" chained " in kernel for kernel in kernels(model, feed))


@pytest.mark.parametrize(
    ("layers", "activation", "end"),
    [
        (LINEAR, GELU, "y = Add(o, x)"),
        (POINTWISE, "g = Sigmoid(h)  a = Mul(h, g)", "y = Relu(o)"),
        (LINEAR, "a = Identity(f)", "y = Concat<axis = 3>(o, x)"),
        (LINEAR, "a = Relu(h)", "y = Transpose<perm = [2, 1, 0, 3]>(o)"),
    ],
    ids=["gelu", "convolutions", "into a concat", "moved"],
)
def test_a_narrow_mlp_is_one_kernel_that_serves_any_number_of_rows(layers, activation, end):
    model = mlp(layers, activation, end)
    assert is_chained(model, rows(2, ROWS // 2))
    check(model, rows(2, ROWS // 2 + 1), rows(3, 43), rows(1, 1), rows(0, 5))


@pytest.mark.parametrize(
    ("changes", "length"),
    [
        ({}, 40),
        ({"outputs": ", float16[?, ?, ?, ?] a"}, ROWS),
        ({"activation": "a = Softmax(h)"}, ROWS),
        ({"activation": "k = ReduceMax(x)  j = Concat<axis = 3>(x, x, x, x)  t = Add(h, j)  a = Min(t, k)"}, ROWS),
    ],
    ids=["few rows", "read elsewhere", "not elementwise", "a residual between"],
)
def test_other_layers_stay_apart(changes, length):
    model = mlp(**changes)
    assert not is_chained(model, rows(1, length))
