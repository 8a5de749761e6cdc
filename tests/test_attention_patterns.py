"""Attention in the many pieces that models write it in. It must agree with the CPU, and never store its scores."""

import numpy as np
import onnx
import pytest

import command
from harness import assert_close, cpu_session, parse, random, vulkan_session

SOFTMAX = "p = Softmax(t)"
PIECES = "m = ReduceMax(t, last)  d = Sub(t, m)  e = Exp(d)  n = ReduceSum(e, last)"
# From the scores s to the weights p.
FORMS = {
    "fill": f"t = Where(hidden, low, s)  {SOFTMAX}",
    "fill that still counts": f"t = Where(seen, s, small)  {SOFTMAX}",
    "fill with zero": f"t = Where(seen, s, zero)  {SOFTMAX}",
    "bias, then fill": f"a = Add(s, bias)  t = Where(hidden, small, a)  {SOFTMAX}",
    "bias, fill, then scale": f"a = Add(s, bias)  c = Where(hidden, small, a)  t = Mul(c, cap)  {SOFTMAX}",
    "bias, then two fills": f"a = Add(s, bias)  c = Where(seen, a, low)  t = Where(hidden, small, c)  {SOFTMAX}",
    "fill, scale, then padding": f"a = Where(seen, s, low)  c = Div(a, cap)  t = Add(padding, c)  {SOFTMAX}",
    "fill, then padding as low": f"a = Where(seen, s, lowest)  t = Add(a, padding)  {SOFTMAX}",
    "two fills": f"a = Where(seen, s, never)  t = Where(hidden, small, a)  {SOFTMAX}",
    "cap": f"a = Div(s, cap)  h = Tanh(a)  t = Mul(cap, h)  {SOFTMAX}",
    "cap, then fill": f"a = Div(s, cap)  h = Tanh(a)  c = Mul(h, cap)  t = Where(hidden, low, c)  {SOFTMAX}",
    "subtracted bias": f"t = Sub(s, bias)  {SOFTMAX}",
    "scale for each head": f"a = Mul(s, gain)  t = Add(a, bias)  {SOFTMAX}",
    "scale from the head size": "z = Shape<start = -1>(q)  f = CastLike(z, s)  r = Sqrt(f)  t = Div(s, r)  " + SOFTMAX,
    "pieces": f"t = Add(s, bias)  {PIECES}  p = Div(e, n)",
    "pieces with a reciprocal": f"t = Identity(s)  {PIECES}  r = Reciprocal(n)  p = Mul(r, e)",
    "pieces without the maximum": "t = Div(s, cap)  e = Exp(t)  n = ReduceSum(e, last)  p = Div(e, n)",
    "maximum subtracted twice": f"m = ReduceMax(s, last)  t = Sub(s, m)  {SOFTMAX}",
    "cleared afterwards": "t = Where(hidden, lowest, s)  w = Softmax(t)  p = Where(hidden, zero, w)",
    "merged heads": """z = Shape(s)  l = Reshape(s, merged)  a = Mul(l, cap)  u = Reshape(a, z)
        c = Where(hidden, low, u)  t = Reshape(c, merged)  w = Softmax(t)  p = Reshape(w, z)""",
}
QUERIES, KEYS = 5, 7


def model_of(form, dtype=np.float32):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    numbers = {"low": max(-1e9, float(np.finfo(dtype).min)), "lowest": np.finfo(dtype).min, "never": -np.inf}
    constants = {name: dtype(value) for name, value in (numbers | {"small": -2, "zero": 0, "cap": 3}).items()}
    constants |= {"gain": np.array([0.5, -1, 2], dtype).reshape(3, 1, 1), "last": np.array([-1])}
    constants |= {"merged": np.array([-1, QUERIES, KEYS])}
    return parse(
        f"""({kind}[B, 3, Q, D] q, {kind}[B, 3, D, K] k, {kind}[B, 3, K, D] v, bool[B, 1, Q, K] hidden,
            bool[Q, K] seen, {kind}[3, Q, K] bias, {kind}[B, 1, 1, K] padding) => ({kind}[B, 3, Q, D] y) {{
            s = MatMul(q, k)  {form}  y = MatMul(p, v)
        }}""",
        **{name: value for name, value in constants.items() if name in form},
    )


def feeds(dtype=np.float32, size=8, keys=KEYS):
    hidden = random(2, 1, QUERIES, keys, dtype=bool)
    hidden[0, 0, 1] = True
    # The second entry is padded on the left, so its first queries see nothing else.
    padding = np.where(np.arange(keys) < np.array([[0], [2]]), np.finfo(dtype).min, 0).reshape(2, 1, 1, keys)
    floats = {"q": (2, 3, QUERIES, size), "k": (2, 3, size, keys), "v": (2, 3, keys, size), "bias": (3, QUERIES, keys)}
    masks = {"hidden": hidden, "seen": np.tri(QUERIES, keys, dtype=bool), "padding": padding.astype(dtype)}
    return masks | {name: random(*shape, dtype=dtype) for name, shape in floats.items()}


def explain(model, folder, feed):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feed)
    return command.succeeds("explain", folder / "model.onnx", "-i", folder / "inputs.npz", "--ir")


def agrees(model, *all_feeds, options=None):
    session, reference = vulkan_session(model, options), cpu_session(model)
    for feed in all_feeds:
        assert_close(session.run(None, feed)[0], reference.run(None, feed)[0])


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_one_kernel_at_any_head_size(tmp_path, name):
    model = model_of(FORMS[name])
    agrees(model, feeds(), feeds(size=12))
    report = explain(model, tmp_path, feeds())
    assert (report.count(" = Attention("), report.count(" = Product(")) == (1, 0), report


@pytest.mark.parametrize("name", ["fill", "bias, then fill", "cap, then fill", "cleared afterwards"])
def test_masks_that_replace_work_on_matrix_units(name):
    feed = feeds(np.float16, size=16, keys=8)
    wide = {key: value.astype(np.float32) if value.dtype == np.float16 else value for key, value in feed.items()}
    expected = cpu_session(model_of(FORMS[name])).run(None, wide)[0].astype(np.float16)
    assert_close(vulkan_session(model_of(FORMS[name], np.float16)).run(None, feed)[0], expected)


@pytest.mark.parametrize("name", ["fill", "bias, then fill"])
@pytest.mark.parametrize("keys", [KEYS, 600], ids=["fused", "few queries over many keys"])
def test_a_score_that_is_filled_need_not_be_finite(name, keys):
    feed = feeds(keys=keys)
    feed["hidden"][..., 3] = True
    feed["k"][..., 3] = np.nan
    agrees(model_of(FORMS[name]), feed)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_bias_that_is_not_finite_is_no_fill(tmp_path, dtype):
    feed, model = feeds(dtype, size=16), model_of(FORMS["bias, then fill"], dtype)
    feed["hidden"][..., 2:4] = [False, True]
    feed["bias"][:, 3, 2] = feed["bias"][:, 4, 3] = [np.inf, -np.inf, np.nan]
    agrees(model, feed)
    assert "AddsOrFills(-2.0)" in explain(model, tmp_path, feed)


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (f"a = Add(s, bias)  t = Tanh(a)  {SOFTMAX}", "comes before a tanh"),
        (f"t = Mul(s, bias)  {SOFTMAX}", "scaled by a tensor"),
        (f"t = Relu(s)  {SOFTMAX}", "not a product with only scales"),
        ("t = Where(hidden, small, s)  w = Softmax(t)  p = Where(hidden, zero, w)", "cleared after the softmax"),
    ],
)
def test_explain_says_why_attention_stays_in_pieces(tmp_path, form, reason):
    model = model_of(form)
    agrees(model, feeds())
    assert reason in explain(model, tmp_path, feeds())


@pytest.mark.parametrize("form", ["p = Softmax<axis = -2>(s)", f"t = Identity(s)  {PIECES}  p = Div(d, n)"])
def test_what_only_resembles_attention_is_left_alone(tmp_path, form):
    model, feed = model_of(form), feeds(keys=QUERIES)
    agrees(model, feed)
    assert " = Attention(" not in explain(model, tmp_path, feed)
