"""Attention and rotary embeddings, ONNX's and ONNX Runtime's, against the CPU provider."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from harness import assert_close, check, check_op, const, cpu_session, op_model, parse, random, vulkan_session

MS = {"domain": "com.microsoft"}
F16 = np.float16


def ints(*values):
    return np.array(values, np.int32)


def lengths(*values):
    return np.array(values, np.int64)


def qkv(batch=2, heads=6, kv_heads=2, queries=37, keys=70, size=24, value_size=None, dtype=np.float32):
    shapes = [(heads, queries, size), (kv_heads, keys, size), (kv_heads, keys, value_size or size)]
    return [random(batch, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def flat(batch, positions, *widths, dtype=np.float32):
    return [random(batch, positions, width, dtype=dtype, seed=seed) for seed, width in enumerate(widths)]


def past(*shape, dtype=np.float32):
    return [random(*shape, dtype=dtype, seed=seed) for seed in (5, 6)]


def tables(rows, pairs, dtype=np.float32):
    angles = random(rows, pairs, low=-3, high=3)
    return [const(np.cos(angles), dtype), const(np.sin(angles), dtype)]


def check_against_reference(model, feeds):
    results = zip(vulkan_session(model).run(None, feeds), ReferenceEvaluator(model).run(None, feeds), strict=True)
    for actual, expected in results:
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        (qkv(value_size=9), {"scale": 0.3}),
        (qkv(), {"softcap": 30.0, "is_causal": 1}),
        ([*qkv(keys=37), None, *past(2, 2, 11, 24)], {"is_causal": 1, "outputs": 3}),
        ([*qkv(), random(2, 1, 37, 65, dtype=bool)], {}),
        ([*qkv(), random(6, 37, 70), None, None, lengths(70, 20)], {"is_causal": 1}),
        (qkv(), {"left_window_size": 5, "right_window_size": 3}),
        ([*qkv(), random(37, 70)], {"softcap": 1.5, "outputs": 4, "qk_matmul_output_mode": 3}),
        (flat(3, 19, 60, 20, 14), {"q_num_heads": 6, "kv_num_heads": 2, "is_causal": 1}),
        (qkv(batch=1, heads=2, queries=3, keys=5, size=600), {}),
        (qkv(queries=1, keys=601), {}),
        (qkv(batch=0), {}),
    ],
)
def test_attention_follows_the_reference(inputs, attributes):
    check_against_reference(*op_model("Attention", inputs, opset=25, **attributes))


@pytest.mark.parametrize("attributes", [{"is_causal": 1}, {"softcap": 1.5}])
def test_attention_in_f16(attributes):
    inputs = [*qkv(dtype=F16, size=32), random(37, 70, dtype=F16)]
    model, feeds = op_model("Attention", inputs, opset=23, **attributes)
    wide_model, wide_feeds = op_model("Attention", [x.astype(np.float32) for x in inputs], opset=23, **attributes)
    expected = cpu_session(wide_model).run(None, wide_feeds)[0].astype(F16)
    assert_close(vulkan_session(model).run(None, feeds)[0], expected)


def test_attention_with_a_growing_cache():
    model = parse(
        """(float[B, S, 32] q, float[B, S, 16] k, float[B, 2, P, 8] past)
        => (float[B, S, 32] y, float[B, 2, T, 8] keys, float[B, 2, T, 8] values) {
            y, keys, values = Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>(q, k, k, , past, past)
        }""",
        opset=23,
    )
    sizes = [(1, 5, 0), (1, 1, 5), (3, 1, 6), (2, 9, 130)]
    check(model, *({"q": random(b, s, 32), "k": random(b, s, 16), "past": random(b, 2, p, 8)} for b, s, p in sizes))


PROJECTION = [random(2, 9, 20), const(random(20, 72) / 4), const(random(72))]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([ints(9, 4)], {}),
        ([ints(9, 6, 2, 1)], {"mask_filter_value": -1.0}),
        ([random(2, 9, dtype=np.int32, low=0, high=2), None, random(1, 3, 9, 9)], {"scale": 0.5}),
        ([random(2, 9, 9, dtype=np.int32, low=0, high=2) | np.eye(9, dtype=np.int32)], {}),
        ([None, random(2, 2, 3, 5, 8)], {"unidirectional": 1, "outputs": 2}),
        ([], {"qkv_hidden_sizes": [21, 21, 30]}),
    ],
)
def test_fused_self_attention(inputs, attributes):
    check_op("Attention", PROJECTION + inputs, num_heads=3, **attributes, **MS)


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([random(2, 5, 24), *flat(2, 11, 24, 15), const(random(63)), ints(11, 3)], {}),
        ([*flat(2, 5, 24, 24, 24), None, None, random(2, 1, 5, 12), *past(2, 3, 7, 8)], {"outputs": 3}),
        ([*flat(2, 5, 24, 24, 24), *[None] * 3, *past(2, 3, 7, 8)], {"unidirectional": 1, "outputs": 3}),
        ([random(2, 1, 24), *past(2, 3, 7, 8), const(random(72))], {}),
        ([*flat(2, 5, 24, 24, 24), None, ints([1, 1, 0, 1, 0], [0, 1, 1, 1, 1])], {}),
    ],
)
def test_multi_head_attention(inputs, attributes):
    check_op("MultiHeadAttention", inputs, num_heads=3, **attributes, **MS)


def test_scores_of_multi_head_attention():
    inputs = [*flat(2, 5, 24, 24, 24), None, ints(5, 3), random(2, 1, 5, 5)]
    model, feeds = op_model("MultiHeadAttention", inputs, num_heads=3, outputs=4, mask_filter_value=-9.0, **MS)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check(model, feeds)


def test_packed_inputs_of_multi_head_attention():
    """The CPU provider takes them only apart."""
    packed = random(2, 7, 3, 3, 8)
    parts = [packed[:, :, :, index].reshape(2, 7, 24) for index in range(3)]
    model, feeds = op_model("MultiHeadAttention", parts, num_heads=3, **MS)
    expected = cpu_session(model).run(None, feeds)[0]
    for inputs in [packed], [parts[0], packed[:, :, :, 1:].copy()]:
        model, feeds = op_model("MultiHeadAttention", inputs, num_heads=3, **MS)
        assert_close(vulkan_session(model).run(None, feeds)[0], expected)


def group_query(totals, new, capacity, *more, packed=False, total=None, dtype=np.float32, **attributes):
    """A node of 4 and 2 heads of 32, after which each entry of the batch has its `totals` tokens."""
    batch = len(totals)
    given = [*flat(batch, new, 256, dtype=dtype), None, None] if packed else flat(batch, new, 128, 64, 64, dtype=dtype)
    cache = [None, None] if capacity is None else past(batch, 2, capacity, 32, dtype=dtype)
    inputs = [*given, *cache, ints(*totals) - 1, np.int32(total or max(totals)), *more]
    return op_model("GroupQueryAttention", inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes, **MS)


ROTARY = {"do_rotary": 1}


@pytest.mark.parametrize(
    ("totals", "new", "capacity", "more", "attributes"),
    [
        ([37, 20], 37, None, tables(40, 16), ROTARY),
        ([37], 37, 0, [], {"local_window_size": 8, "scale": 0.4}),
        ([70, 3, 41], 1, 69, tables(70, 16), {**ROTARY, "packed": True}),
        ([12, 30], 1, 64, tables(64, 8), {**ROTARY, "rotary_interleaved": 1, "local_window_size": 5}),
        ([30], 7, 23, [], {"softcap": 2.0}),
        ([30], 7, 64, [*tables(64, 16), lengths([9, 8, 7, 6, 5, 4, 3]), random(1, 4, 7, 30)], ROTARY),
        ([7], 7, 0, [*tables(64, 16), lengths([9, 8, 7, 6, 5, 4, 3])], ROTARY),
        ([9, 5], 1, 8, [None] * 4 + [const(random(4))], {}),
        ([9], 9, 0, [], {"smooth_softmax": 1}),
        ([9, 6], 9, 0, [], {"causal": 0}),
        ([20, 9], 6, 32, [*tables(32, 16), *[None] * 7, ints(6, 2)], {**ROTARY, "total": 32}),
        ([41, 7], 1, 48, tables(48, 16, F16), {**ROTARY, "dtype": F16}),
    ],
)
def test_group_query_attention(totals, new, capacity, more, attributes):
    model, feeds = group_query(totals, new, capacity, *more, **attributes)
    counts = feeds.get("x16", np.minimum(totals, new))
    expected = cpu_session(model).run(None, feeds)
    # What lies beyond an entry's tokens is unspecified, and must not matter.
    for entry, (total, count) in enumerate(zip(totals, counts, strict=True)):
        for name in {"x3", "x4"} & set(feeds):
            feeds[name][entry, :, total - count :] = np.nan
    actual = vulkan_session(model).run(None, feeds)
    assert [x.shape for x in actual] == [x.shape for x in expected]
    for entry, (total, count) in enumerate(zip(totals, counts, strict=True)):
        assert_close(actual[0][entry, :count], expected[0][entry, :count])
        for index in 1, 2:
            assert_close(actual[index][entry, :, :total], expected[index][entry, :, :total])


def test_group_query_attention_normalises_heads():
    """The CPU provider lacks these inputs, so its query and key are normalised beforehand."""
    weights = [random(32, seed=seed) for seed in (1, 2)]
    model, feeds = group_query([9], 9, 0, *tables(9, 16), *[None] * 5, *map(const, weights), **ROTARY)
    plain_model, plain_feeds = group_query([9], 9, 0, *tables(9, 16), **ROTARY)
    for name, weight in zip(["x0", "x1"], weights, strict=True):
        heads = feeds[name].reshape(1, 9, -1, 32)
        plain_feeds[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-6) * weight).reshape(1, 9, -1)
    assert_close(vulkan_session(model).run(None, feeds)[0], cpu_session(plain_model).run(None, plain_feeds)[0])


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 7, 10), random(2, 7, dtype=np.int64, low=0, high=20), 5, {}),
        ((2, 7, 48), random(2, 7, dtype=np.int64, low=0, high=20), 4, {"num_heads": 3, "rotary_embedding_dim": 8}),
        ((2, 7, 48), lengths(13), 8, {"interleaved": 1}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, F16])
def test_rotary_embedding(shape, positions, pairs, attributes, dtype):
    x = random(*shape, dtype=dtype)
    check_op("RotaryEmbedding", [x, positions, *tables(20, pairs, dtype)], **attributes, **MS)
    if positions.ndim == 2:
        check_op("RotaryEmbedding", [x, *tables(20, pairs, dtype), positions], opset=23, **attributes)


@pytest.mark.parametrize(("rule", "tokens", "decays"), [("gated_delta", 37, 12), ("gated", 5, 2), ("delta", 1, 0)])
def test_linear_attention(rule, tokens, decays):
    query, key, value = flat(2, tokens, 24, 12, 10)
    decay = random(2, tokens, decays, low=-1, high=0) if decays else None
    rate = random(2, tokens, 2, low=0, high=1) if "delta" in rule else None
    inputs = [query, key / 3, value, random(2, 2, 6, 5), decay, rate]
    node = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    check_against_reference(*op_model("LinearAttention", inputs, opset=27, outputs=2, **node))


def test_causal_convolution():
    inputs = [random(2, 129, 7), const(random(129, 1, 4)), const(random(129)), random(2, 129, 3)]
    check_op("CausalConvWithState", inputs, opset=27, outputs=2, activation="silu")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (group_query([9, 0], 1, 8), "seqlens_k is negative"),
        (group_query([9, 12], 1, 16, total=9), "not below total_sequence_length"),
        (group_query([9], 1, 4), "past cache does not hold"),
        (group_query([9], 1, 8, *tables(8, 16), **ROTARY), "position is out of range"),
        (op_model("RotaryEmbedding", [random(1, 2, 3, 4), lengths(18), *tables(20, 2)], **MS), "position is out of"),
        (op_model("Attention", [*qkv(), None, None, None, lengths(71, 3)], opset=24), "beyond the keys"),
        (op_model("Attention", qkv(kv_heads=4), opset=23), "do not fit"),
        (op_model("Attention", [*PROJECTION, ints(1, 2, 3)], num_heads=3, **MS), "does not fit a batch of 2"),
    ],
)
def test_bad_input_is_named(case, message):
    model, feeds = case
    with pytest.raises(Exception, match=message):
        vulkan_session(model).run(None, feeds)


def pieces(body, **constants):
    """Attention as exporters write it. `body` turns the products `s` into the weights `p`."""
    text = f"""(float[2, 3, 7, 8] q, float[2, 3, 8, 7] k, float[2, 3, 7, 8] v, float[2, 1, 7, 7] m, bool[7, 7] c)
        => (float[2, 3, 7, 8] y) {{ s = MatMul(q, k)  {body}  y = MatMul(p, v) }}"""
    return parse(text, **{name: np.asarray(value, np.float32) for name, value in constants.items()})


@pytest.mark.parametrize(
    "model",
    [
        pieces("p = Softmax<axis = 2>(s)"),
        pieces("w = Softmax(s)  p = Transpose<perm = [0, 1, 3, 2]>(w)"),
        pieces("t = Transpose<perm = [0, 1, 3, 2]>(s)  p = Softmax(t)"),
        pieces("w = Softmax(s)  p = Mul(w, m)"),
        pieces("t = Mul(s, m)  p = Softmax(t)"),
        pieces("t = Sub(m, s)  p = Softmax(t)"),
        pieces("t = Div(a, s)  u = Tanh(t)  p = Softmax(u)", a=2),
        pieces("t = Add(s, m)  u = Mul(t, a)  p = Softmax(u)", a=0.3),
        pieces("t = Add(s, m)  u = Mul(t, a)  p = Softmax(u)", a=-0.3),
        pieces("t = Mul(s, a)  p = Softmax(t)", a=random(3, 1, 1)),
        pieces("t = Add(s, s)  p = Softmax(t)"),
        pieces("t = Where(c, s, a)  p = Softmax(t)", a=-1),
        pieces("t = Where(c, a, s)  u = Add(t, m)  p = Softmax(u)", a=np.finfo(np.float32).min),
        pieces("t = Add(s, m)  u = Where(c, t, a)  p = Softmax(u)", a=np.finfo(np.float32).min),
        pieces("t = Cast<to = 6>(s)  u = Cast<to = 1>(t)  p = Softmax(u)"),
        pieces("w = Softmax(s)  p = Where(c, a, w)", a=0),
        pieces("t = Where(c, s, a)  w = Softmax(t)  n = IsNaN(w)  p = Where(n, b, w)", a=-np.inf, b=0),
        pieces("t = Where(c, s, a)  w = Softmax(t)  n = IsNaN(w)  p = Where(n, b, w)", a=-np.inf, b=1),
        pieces("t = Where(c, s, a)  p = Softmax(t)", a=-np.inf),
    ],
)
def test_lookalikes_of_attention_keep_their_meaning(model):
    q, k, v = qkv(heads=3, kv_heads=3, queries=7, keys=7, size=8)
    condition = random(7, 7, dtype=bool)
    condition[:2] = [[True], [False]]
    check(model, {"q": q, "k": k.swapaxes(2, 3).copy(), "v": v, "m": random(2, 1, 7, 7), "c": condition})


@pytest.mark.parametrize("axes", [(1, 1), (2, 2), (1, 2)])
def test_heads_that_are_copied_keep_their_order(axes):
    """Only copies along axis 2 put together the heads that grouped attention would."""
    shapes = {1: [2, 3, 2, 7, 8], 2: [2, 2, 3, 7, 8]}
    model = parse(
        """(float[2, 6, 5, 8] q, float[2, 2, 7, 8] k, float[2, 2, 7, 8] v) => (float[2, 6, 5, 8] y) {
            k1 = Unsqueeze(k, k_axis)  k2 = Expand(k1, k_shape)  k3 = Reshape(k2, merged)
            v1 = Unsqueeze(v, v_axis)  v2 = Expand(v1, v_shape)  v3 = Reshape(v2, merged)
            t = Transpose<perm = [0, 1, 3, 2]>(k3)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v3)
        }""",
        k_axis=[axes[0]],
        v_axis=[axes[1]],
        k_shape=shapes[axes[0]],
        v_shape=shapes[axes[1]],
        merged=[2, 6, 7, 8],
    )
    check(model, dict(zip("qkv", qkv(queries=5, keys=7, size=8), strict=True)))
