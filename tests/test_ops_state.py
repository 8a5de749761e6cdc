"""ONNX Runtime's operators for the state of hybrid language models, and quantised caches."""

import ml_dtypes
import numpy as np
import pytest

from harness import assert_close, check_op, const, cpu_session, op_model, parse, random, run_op, vulkan_session

MS = {"domain": "com.microsoft"}
F16, F32 = np.float16, np.float32


def check_widened(op_type, inputs, **node):
    """The CPU provider has most of these only in f32."""
    wide = [x.astype(F32) if x is not None and x.dtype == F16 else x for x in inputs]
    model, feeds = op_model(op_type, wide, **node, **MS)
    for actual, expected in zip(
        run_op(op_type, inputs, **node, **MS), cpu_session(model).run(None, feeds), strict=True
    ):
        assert_close(actual, expected.astype(actual.dtype))


def unit(batch, tokens, heads, size, dtype):
    x = random(batch, tokens, heads, size, seed=1)
    return (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype(dtype)


@pytest.mark.parametrize(
    ("rule", "tokens", "heads", "sizes", "decays", "dtype"),
    [
        ("gated_delta", 37, (2, 2, 4), (128, 20), 1, F16),
        ("gated_delta", 1, (1, 1, 2), (128, 128), 1, F32),
        ("gated", 19, (4, 1, 2), (20, 36), 20, F32),
        ("delta", 2100, (1, 1, 1), (8, 4), 0, F32),
        # Not the kernel's sizes.
        ("linear", 5, (2, 2, 4), (6, 5), 0, F32),
        pytest.param("gated_delta", 9, (1, 1, 1), (256, 8), 256, F32, marks=pytest.mark.long),
    ],
)
def test_linear_attention(rule, tokens, heads, sizes, decays, dtype):
    (queries, keys, values), (size, value_size) = heads, sizes
    inputs = [
        random(2, tokens, queries * size, dtype=dtype),
        unit(2, tokens, keys, size, dtype).reshape(2, tokens, -1),
        random(2, tokens, values * value_size, dtype=dtype, seed=2),
        random(2, values, size, value_size, dtype=dtype),
        random(2, tokens, values * decays, low=-0.3, high=0, dtype=dtype) if decays else None,
        random(2, tokens, values, low=0, high=1, dtype=dtype) if "delta" in rule else None,
    ]
    check_widened("LinearAttention", inputs, outputs=2, q_num_heads=queries, kv_num_heads=values, update_rule=rule)


@pytest.mark.parametrize(
    ("tokens", "size", "gate", "dtype"),
    [((2, 18), 32, "qwen", F16), ((6,), 16, "kda", F32), ((2, 3), 6, "softplus", F32)],
)
def test_gated_delta_net(tokens, size, gate, dtype):
    each = (4, size) if gate == "kda" else (4,)
    parts = [
        random(*tokens, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate([(2, size), (2, size), (4, 8)])
    ]
    if gate == "kda":
        parts = [np.concatenate([x.reshape(*tokens, -1) for x in parts], -1), None, None]
    gates = [
        random(*tokens, *each),
        random(*tokens, 4, seed=1),
        random(2, 4, 8, size),
        random(4),
        random(*each, seed=2),
    ]
    node = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    check_op("GatedDeltaNet", [*parts, None, *gates], outputs=2, **node, **MS)


def test_norms_before_linear_attention_are_taken_into_it():
    def normed(name):
        return (
            f"{name}4 = Reshape({name}, apart)  {name}n = LpNormalization({name}4)  {name}u = Reshape({name}n, joined)"
        )

    text = f"""(float[1, 5, 16] q, float[1, 5, 16] k, float[1, 5, 16] v) => (float[1, 5, 16] y) {{
        {normed("q")}  {normed("k")}  scaled = Mul(qu, factor)
        y, state = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 2, update_rule = "linear">
            (scaled, ku, v) }}"""
    model = parse(text, opset=22, apart=np.int64([0, 0, 2, 8]), joined=np.int64([0, 0, 16]), factor=F32(0.3))
    feed = {name: random(1, 5, 16, seed=seed) for seed, name in enumerate("qkv")}
    feed["k"][0, 1, :8] = feed["q"][0, 2, 8:] = 0
    assert_close(vulkan_session(model).run(None, feed)[0], cpu_session(model).run(None, feed)[0])


@pytest.mark.parametrize(
    ("shape", "taps", "node"),
    [
        ((2, 12, 1), 4, {"activation": "silu"}),
        ((1, 12, 2), 4, {"dilation": 2}),
        ((2, 5, 3, 4), 3, {"channels_last": 1}),
        ((1, 12, 20), 11, {}),
        ((1, 12, 3), 1, {}),
    ],
)
def test_causal_convolution(shape, taps, node):
    state = list(shape)
    state[1 if "channels_last" in node else 2] = (taps - 1) * node.get("dilation", 1)
    inputs = [random(*shape), const(random(12, 1, taps)), const(random(12)), random(*state, seed=1)]
    check_op("CausalConvWithState", inputs, outputs=2, **node, **MS)


@pytest.mark.parametrize("dtype", [F16, F32])
def test_gates(dtype):
    x, y = random(2, 3, 24, dtype=dtype), random(2, 3, 24, dtype=dtype, seed=1)
    check_op("GatedAdd", [x, y, random(2, 3, 1, dtype=dtype)], **MS)
    check_op("GatedRMSNorm", [x, random(8, dtype=dtype), y], activation="silu" if dtype == F16 else "sigmoid", **MS)
    check_op("LinearAttentionGate", [9 * x, random(24), random(24, seed=1), y], outputs=2, **MS)


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ((2, 5, 32), {"mrope_layout": 0, "num_heads": 2}),
        ((2, 5, 48), {"mrope_layout": 1, "num_heads": 2, "rotary_embedding_dim": 16}),
        ((2, 3, 5, 16), {"mrope_layout": 1, "interleaved": 1, "scale": 0.5}),
    ],
)
def test_multimodal_rotary_embedding(shape, node):
    inputs = [random(*shape), random(3, 2, 5, dtype=np.int64, low=0, high=20), random(20, 8), random(20, 8, seed=1)]
    check_op("MRotaryEmbedding", inputs, mrope_section=[4, 3, 1], **node, **MS)


def quantised_attention(new, cache, scales, dtype, **node):
    """Four query heads and two key heads of 16, after 9 tokens."""
    query, key, value = (random(1, new, width, dtype=dtype, seed=seed) for seed, width in enumerate([64, 32, 32]))
    tables = [random(16, 8, low=-1, high=1, dtype=dtype, seed=seed) for seed in range(2)]
    inputs = [query, key, value, cache, cache[:, ::-1], np.int32([8 + new]), np.int32(9 + new), *tables]
    kind = "PER_TENSOR" if scales.size == 1 else "PER_CHANNEL"
    node |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "k_quant_type": kind, "v_quant_type": kind}
    return [*inputs, None, None, None, scales, scales[::-1]], node | {"outputs": 3} | MS


@pytest.mark.parametrize("new", [1, 3])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_cache(bits, new):
    limits = (-128, 128, np.int8) if bits == 8 else (0, 256, np.uint8)
    cache = random(1, 2, 9, 2 * bits, low=limits[0], high=limits[1], dtype=limits[2])
    scales = random(32, low=0.2, high=0.4) if bits == 4 else F32([0.015])
    inputs, node = quantised_attention(new, cache, scales, F32, kv_cache_bit_width=bits)
    check_op("GroupQueryAttention", inputs, **node)
    # Rounding to f16 would move some codes, so its new key and value are ones that it leaves alone.
    inputs, node = quantised_attention(new, cache, scales, F16, kv_cache_bit_width=bits)
    inputs[1] *= 0
    model, feeds = op_model(
        "GroupQueryAttention", [x.astype(F32) if x is not None and x.dtype == F16 else x for x in inputs], **node
    )
    expected = cpu_session(model).run(None, feeds)[0]
    assert_close(run_op("GroupQueryAttention", inputs, **node)[0], expected.astype(F16))


def test_a_quantised_cache_of_a_windows_size():
    cache = random(1, 2, 4, 16, dtype=np.int8)
    inputs, node = quantised_attention(1, cache, F32([0.015]), F32, local_window_size=4, sliding_window_cache=1)
    check_op("GroupQueryAttention", inputs, kv_cache_bit_width=8, **node)


@pytest.mark.parametrize("new", [1, 3])
def test_a_float8_cache_gives_what_its_values_would(new):
    """The CPU provider has none."""
    values = random(1, 2, 9, 16).astype(ml_dtypes.float8_e4m3fn)
    inputs, node = quantised_attention(new, values.astype(F32), F32([0.5]), F32)
    inputs[1:3] = [x.astype(values.dtype).astype(F32) / 2 for x in inputs[1:3]]
    del node["k_quant_type"], node["v_quant_type"], node["do_rotary"]
    model, feeds = op_model("GroupQueryAttention", [*inputs[:3], inputs[3] / 2, inputs[4] / 2, *inputs[5:7]], **node)
    expected = cpu_session(model).run(None, feeds)

    shapes = ", ".join(f"float{list(x.shape)} x{index}" for index, x in enumerate(inputs[:5]))
    text = f"""({shapes}, int32[1] x5, int32 x6) => (float[1, {new}, 64] y, float[1, 2, {9 + new}, 16] keys) {{
        k = Cast<to = 17>(x3)  v = Cast<to = 17>(x4)  keys = Cast<to = 1>(codes)
        y, codes, others = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, kv_cache_bit_width = 8,
            k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR">
            (x0, x1, x2, k, v, x5, x6, , , , , , scale, scale) }}"""
    actual = vulkan_session(parse(text, scale=F32([0.5]))).run(None, feeds | {"x3": inputs[3], "x4": inputs[4].copy()})
    assert_close(actual[0], expected[0])
    assert_close(actual[1] / 2, expected[1])
