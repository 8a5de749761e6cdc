"""Squeeze-and-excite takes two dispatches in the forms that exporters write, and is right in those that come close."""

import numpy as np
import pytest

from harness import check, ints, parse, random
from kernel_names import explain, kinds

POOLS = {"pool": "m = GlobalAveragePool(t)", "mean": "m = ReduceMean(t, axes)"}
ACTIVATIONS = {"relu": "a = Relu(q)", "silu": "s = Sigmoid(q)  a = Mul(q, s)", "hard-swish": "a = HardSwish(q)"}
GATES = {"sigmoid": "g = Sigmoid(e)", "hard": "g = HardSigmoid<alpha = 0.3, beta = 0.4>(e)"}
CONVOLUTIONS = "{pool}  q = Conv(m, w1, b1)  {activation}  e = Conv(a, w2, b2)  {gate}"
LINEAR = """{pool}  f = Flatten(m)  v1 = Flatten(w1)  q = Gemm<transB = 1>(f, v1)  {activation}
    v2 = Flatten(w2)  h = Gemm<transB = 1>(a, v2)  e = Unsqueeze(h, axes)  {gate}"""


def block(layers=CONVOLUTIONS, use="r = Mul(t, g)", dtype=np.float32, channels=24, units=6, **steps):
    """`use` makes `r` from the images `t` and their gates `g`. The model's own tensors have their channels last."""
    steps = {"pool": POOLS["pool"], "activation": ACTIVATIONS["relu"], "gate": GATES["sigmoid"]} | steps
    kind = "float" if dtype == np.float32 else "float16"
    text = f"""({kind}[N, H, W, {channels}] x) => ({kind}[?, ?, ?, ?] y) {{
        t = Transpose<perm = [0, 3, 1, 2]>(x)  {layers.format(**steps)}  {use}
        y = Transpose<perm = [0, 2, 3, 1]>(r) }}"""
    shapes = {"w1": (units, channels, 1, 1), "w2": (channels, units, 1, 1), "w": (12, channels, 1, 1)}
    weights = {name: random(*shape) / np.sqrt(shape[1]) for name, shape in shapes.items()}
    weights |= {"b1": random(units), "b2": random(channels, seed=1)}
    return parse(text, axes=ints(2, 3), **{name: array.astype(dtype) for name, array in weights.items()})


def images(count, height, width, channels=24, dtype=np.float32):
    """Each has means of its own."""
    return {"x": (random(count, height, width, channels) + random(count, 1, 1, channels, seed=1)).astype(dtype)}


@pytest.mark.parametrize(
    ("layers", "pool", "activation", "gate", "dtype", "channels", "units"),
    [
        (CONVOLUTIONS, "pool", "relu", "hard", np.float32, 24, 6),
        (CONVOLUTIONS, "mean", "silu", "sigmoid", np.float16, 148, 37),
        (CONVOLUTIONS, "pool", "hard-swish", "sigmoid", np.float32, 4, 256),
        (LINEAR, "pool", "relu", "sigmoid", np.float32, 200, 2),
    ],
    ids=["hard", "silu", "wide", "linear"],
)
def test_a_block_is_one_kernel_at_any_size(layers, pool, activation, gate, dtype, channels, units):
    steps = {"pool": POOLS[pool], "activation": ACTIVATIONS[activation], "gate": GATES[gate]}
    model = block(layers, dtype=dtype, channels=channels, units=units, **steps)
    assert kinds(model, images(3, 9, 7, channels, dtype)) == ["squeeze"]
    sizes = [(2, 5, 3), (1, 1, 1), (1, 67, 63), (0, 4, 4), (33, 2, 1)]
    check(model, *(images(*size, channels, dtype) for size in sizes))


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("p = Mul(g, t)  n = Add(p, t)  r = Relu(n)", ["squeeze"]),
        ("r = Neg(g)", ["squeeze"]),
        ("p = Mul(g, t)  r = Concat<axis = 2>(p, t)", ["squeeze", "concat"]),
        ("p = Mul(g, t)  r = GlobalMaxPool(p)", ["squeeze", "rows"]),
        ("p = Mul(g, t)  k = Transpose<perm = [0, 1, 3, 2]>(p)  r = Add(k, g)", ["squeeze", "elementwise"]),
    ],
)
def test_gates_serve_any_reader(use, expected):
    assert kinds(block(use=use), images(2, 6, 6)) == expected


def test_a_large_image_is_pooled_in_two_steps():
    assert kinds(block(), images(2, 67, 63)) == ["rows", "squeeze"]


@pytest.mark.parametrize(("dtype", "gate"), [(np.float16, "sigmoid"), (np.float32, "hard")])
def test_a_convolution_that_follows_has_its_weights_gated_and_not_the_image(tmp_path, dtype, gate):
    model = block(use="p = Mul(t, g)  c = Conv(p, w)  r = Relu(c)", dtype=dtype, gate=GATES[gate])
    feeds = [images(*size, dtype=dtype) for size in [(3, 9, 7), (1, 1, 2)]]
    check(model, *feeds)
    report = explain(model, tmp_path, feeds[0])
    assert "= Product(%0[s0, 1, s1*s2, 24]" in report, report
    assert "= Excitation(" in report, report


def test_a_nan_or_an_infinity_spoils_only_its_own_image():
    feed = images(3, 40, 30)
    feed["x"][0, 39, 29, 23], feed["x"][2, 0, 0, 5] = np.nan, np.inf
    check(block(activation=ACTIVATIONS["silu"]), feed)


@pytest.mark.parametrize(
    "changes",
    [
        {"pool": "m = GlobalMaxPool(t)"},
        {"pool": "k = GlobalAveragePool(t)  m = Abs(k)"},
        {"pool": "m = AveragePool<kernel_shape = [6, 1]>(t)"},
        {"activation": "a = Tanh(q)"},
        {"activation": "k = Neg(q)  s = Sigmoid(k)  a = Mul(q, s)"},
        {"activation": "k = Relu(q)  a = Transpose<perm = [1, 0, 2, 3]>(k)"},
        {"gate": "k = Add(e, m)  g = Sigmoid(k)"},
        {"channels": 10},
        {"units": 257},
    ],
    ids=lambda changes: str(*changes.values()),
)
def test_what_only_comes_close_is_right(changes):
    check(block(**changes), images(6, 6, 5, changes.get("channels", 24)))
