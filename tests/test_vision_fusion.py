"""The fusions that diffusion models need: each agrees with the CPU, and runs as the kernels that it should."""

import numpy as np
import pytest

from harness import assert_close, check, cpu_session, ints, op_model, parse, random, vulkan_session
from kernel_names import kinds


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def channels_last(body, kind="float", **constants):
    """`body` makes `r` from `t`. Those have channels second, and the model's own tensors have them last."""
    text = f"""({kind}[N, H, W, {constants.pop("channels")}] x) => ({kind}[?, ?, ?, ?] y) {{
        t = Transpose<perm = [0, 3, 1, 2]>(x)  {body}  y = Transpose<perm = [0, 2, 3, 1]>(r) }}"""
    return parse(text, **constants)


SILU = "gate = Sigmoid(n)  r = Mul(n, gate)"
GROUP_NORMS = {
    "standard": f"n = GroupNormalization<num_groups = 4>(t, scale, bias)  {SILU}",
    "exported": f"""shape = Shape(t)  u = Reshape(t, grouped)  v = InstanceNormalization(u, inner_scale, inner_bias)
        w = Reshape(v, shape)  m = Mul(w, scale_3d)  n = Add(m, bias_3d)  {SILU}""",
}


@pytest.mark.parametrize("form", ["exported", long("standard")])
def test_group_norm_with_silu_is_one_step_at_any_size(form):
    scale, bias = random(2, 40)
    constants = {"scale": scale, "bias": bias}
    if form == "exported":
        constants = {"scale_3d": scale[:, None, None], "bias_3d": bias[:, None, None], "grouped": ints(0, 4, -1)}
        constants |= {"inner_scale": random(4), "inner_bias": random(4, seed=1)}
    model = channels_last(GROUP_NORMS[form], channels=40, **constants)
    assert kinds(model, {"x": random(2, 7, 9, 40)}) == ["group"]
    assert kinds(model, {"x": random(1, 81, 67, 40)}) == ["group"]
    check(model, *({"x": random(n, h, w, 40)} for n, h, w in [(1, 1, 1), (3, 1, 5)]))


@pytest.mark.parametrize(
    ("dtype", "mean", "first"), [(np.float32, 100, 100), (np.float32, 0, 1e4), long(np.float16, 900, 0)]
)
def test_a_group_of_two_million_keeps_its_precision(dtype, mean, first):
    x = (random(1, 512, 512, 8) * 4 + mean).astype(dtype)
    x[0, 0, 0] = first
    inputs = [x, np.ones(8, np.float32), np.zeros(8, np.float32)]
    model, feeds = op_model("GroupNorm", inputs, domain="com.microsoft", groups=1, activation=0)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean()) / np.sqrt(wide.var() + 1e-5)
    assert_close(vulkan_session(model).run(None, feeds)[0], expected.astype(dtype))


def test_a_nan_spoils_only_its_own_group():
    x = random(2, 70, 70, 12)
    x[0, 69, 69, 5] = x[1, 0, 0, 6] = np.nan
    model = channels_last(GROUP_NORMS["standard"], channels=12, scale=random(12), bias=random(12, seed=1))
    check(model, {"x": x})


def resized_conv(attributes, conv="pads = [1, 1, 1, 1]", **target):
    inputs = "scales" if "scales" in target else ", sizes"
    body = f"u = Resize<{attributes}>(t, , {inputs})  r = Conv<{conv}>(u, w)"
    return channels_last(body, channels=8, w=random(12, 8, 3, 3), **target)


TORCH = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'


@pytest.mark.parametrize(
    ("attributes", "target", "is_fused"),
    [
        (TORCH, {"scales": np.float32([1, 1, 2, 2])}, True),
        (TORCH, {"sizes": ints(2, 8, 9, 13)}, True),
        ('mode = "nearest"', {"scales": np.float32([1, 1, 1, 3])}, True),
        ('coordinate_transformation_mode = "asymmetric"', {"scales": np.float32([1, 1, 2, 2])}, True),
        # These round otherwise, blend, shrink, or make images.
        ('coordinate_transformation_mode = "asymmetric"', {"scales": np.float32([1, 1, 3, 3])}, False),
        long('nearest_mode = "floor"', {"scales": np.float32([1, 1, 2, 2])}, False),
        long('mode = "nearest"', {"sizes": ints(2, 8, 9, 13)}, False),
        (TORCH, {"scales": np.float32([1, 1, 1.5, 1.5])}, False),
        long(TORCH + ', mode = "linear"', {"scales": np.float32([1, 1, 2, 2])}, False),
        long(TORCH, {"scales": np.float32([1, 1, 2, 0.5])}, False),
        long(TORCH, {"scales": np.float32([2, 1, 2, 2])}, False),
    ],
)
def test_a_convolution_upsamples_as_it_reads(attributes, target, is_fused):
    steps = kinds(resized_conv(attributes, **target), {"x": random(2, 5, 7, 8)})
    assert (set(steps) == {"upsampling"}) if is_fused else ("upsampling" not in steps)


def test_upsampling_follows_the_sizes_of_each_run():
    model = parse(
        f"""(float[1, 8, H, W] x, int64[4] sizes) => (float[1, 12, ?, ?] y, float[1, 8, ?, ?] u) {{
            u = Resize<{TORCH}>(x, , , sizes)  y = Conv<pads = [2, 0, 1, 3], strides = [2, 1], dilations = [1, 2]>(u, w)
        }}""",
        w=random(12, 8, 3, 3),
    )
    runs = [((4, 4), (8, 8)), ((5, 3), (9, 5)), ((1, 1), (3, 4)), ((6, 6), (6, 6)), ((8, 8), (4, 16))]
    check(model, *({"x": random(1, 8, *old), "sizes": ints(1, 8, *new)} for old, new in runs))


def test_upsampling_is_found_past_casts_and_transposes_but_not_past_slices():
    text = f"""(float16[1, H, W, 8] x) => (float16[?, ?, ?, ?] y) {{{{
        wide = Cast<to = 1>(x)  u = Resize<{TORCH}>(wide, , scales)  narrow = Cast<to = 10>(u)
        turned = Transpose<perm = [0, 3, 2, 1]>(narrow)  {{}}  r = Conv(part, w)  y = Transpose<perm = [0, 2, 3, 1]>(r)
    }}}}"""
    constants = {"w": random(8, 8, 1, 1, dtype=np.float16), "scales": np.float32([1, 2, 3, 1])}
    feed = {"x": random(1, 3, 4, 8, dtype=np.float16)}
    assert "upsampling" in kinds(parse(text.format("part = Identity(turned)"), **constants), feed)
    bounds = {"start": ints(1), "end": ints(99), "axis": ints(2)}
    assert "upsampling" not in kinds(
        parse(text.format("part = Slice(turned, start, end, axis)"), **constants, **bounds), feed
    )


@pytest.mark.parametrize(
    ("parts", "filters", "groups", "size", "is_fused"),
    [
        ("t, new", 24, 1, 3, True),
        long("t, new, t", 16, 16, 3, True),
        long("t, new", 8, 2, 1, True),
        # Rows that start off 16 bytes, and a result that is wanted twice.
        ("t, new", 12, 1, 3, False),
        long("new, t, new", 24, 1, 3, False),
    ],
)
def test_a_convolution_writes_straight_into_a_concat(parts, filters, groups, size, is_fused):
    body = f"""c = Conv<group = {groups}, auto_pad = "SAME_UPPER">(t, w, bias)  new = Relu(c)
        r = Concat<axis = 1>({parts})"""
    model = channels_last(body, channels=16, w=random(filters, 16 // groups, size, size), bias=random(filters))
    assert ("concat" not in kinds(model, {"x": random(2, 5, 7, 16)})) == is_fused
    check(model, *({"x": random(n, h, w, 16)} for n, h, w in [(1, 1, 1), (3, 9, 2)]))


@pytest.mark.parametrize(("axis", "is_fused"), [(2, True), long(1, False)])
def test_a_split_product_writes_straight_into_a_concat_along_its_rows(axis, is_fused):
    model = parse(
        f"""(float16[N, 9, 2048] x, float16[N, 9, 8] skip) => (float16[N, ?, ?] y) {{
            p = MatMul(x, w)  new = Add(p, skip)  y = Concat<axis = {axis}>(skip, new) }}""",
        w=random(2048, 8, dtype=np.float16) / 32,
    )
    feed = {"x": random(2, 9, 2048, dtype=np.float16), "skip": random(2, 9, 8, dtype=np.float16)}
    assert ("concat" not in kinds(model, feed)) == is_fused


GATES = {
    "split": "s = Add(p, bias)  value, gate = Split<axis = -1, num_outputs = 2>(s)  g = Gelu(gate)  y = Mul(value, g)",
    "slices": """s = Add(p, bias)  value = Slice(s, zero, half, last)  gate = Slice(s, half, whole, last)
        t = Div(gate, root)  e = Erf(t)  u = Add(e, one)  v = Mul(gate, u)  g = Mul(v, point_five)
        y = Mul(value, g)""",
    "fused": "y = com.microsoft.BiasSplitGelu(p, bias)",
}


@pytest.mark.parametrize("form", ["slices", long("split"), long("fused")])
def test_geglu_runs_in_its_product(form):
    constants = {"w": random(24, 80), "bias": random(80), "root": np.float32(2**0.5), "one": np.float32(1)}
    constants |= {"point_five": np.float32(0.5), "zero": ints(0), "half": ints(40), "whole": ints(80), "last": ints(-1)}
    text = "(float[N, S, 24] x) => (float[N, S, 40] y) {{ p = MatMul(x, w)  {} }}"
    model, plain = (parse(text.format(GATES[name]), **constants) for name in (form, "split"))
    feed = {"x": random(2, 35, 24) / 4}
    assert kinds(model, feed, cpu_session(plain).run(None, feed)) == ["gemm"]


def attention_reference(q, k, v, heads):
    q, k, v = (x.astype(np.float64).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (q, k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]))
    result = (weights / weights.sum(3, keepdims=True)) @ v
    return result.swapaxes(1, 2).reshape(len(q), q.shape[2], -1).astype(np.float16)


def exported_attention(form, heads, size):
    """As PyTorch exports diffusers' two processors, or as ONNX Runtime's optimiser leaves them."""
    split = "{0}4 = Reshape({0}, by_head)  {0}t = Transpose<perm = [0, 2, {1}]>({0}4)"
    join = "o = Transpose<perm = [0, 2, 1, 3]>(r)  y = Reshape(o, rows)"
    width, half = heads * size, np.float16
    constants = {"by_head": ints(0, 0, heads, size), "rows": ints(0, 0, width)}
    if form == "eager":
        body = " ".join(f"{split.format(x, '1, 3')}  {x}m = Reshape({x}t, {x}_merged)" for x in "qkv")
        body += f"""  kk = Transpose<perm = [0, 2, 1]>(km)  p = MatMul(qm, kk)  scaled = Mul(p, scale)
            size = Shape(p)  empty = ConstantOfShape<value = float16[1] {{0}}>(size)  nothing = Mul(empty, beta)
            s = Add(scaled, nothing)  w = Softmax(s)  cast = Cast<to = 10>(w)  m = MatMul(cast, vm)
            r = Reshape(m, parted)  {join}"""
        constants |= {f"{x}_merged": ints(2 * heads, -1, size) for x in "qkv"}
        constants |= {"scale": half(size**-0.5), "beta": half(0), "parted": ints(2, heads, -1, size)}
    elif form == "sdpa":
        body = f"""{split.format("q", "1, 3")}  {split.format("k", "3, 1")}  {split.format("v", "1, 3")}
            qs = Mul(qt, root)  ks = Mul(kt, root)  s = MatMul(qs, ks)  w = Softmax(s)  r = MatMul(w, vt)  {join}"""
        constants["root"] = half(size**-0.25)
    else:
        packed = "qkv" if form == "packed qkv" else "kv"
        inputs = (
            f"{'' if 'q' in packed else f'float16[2, Q, {width}] q, '}float16[2, K, {heads}, {len(packed)}, {size}] p"
        )
        node = f"y = com.microsoft.MultiHeadAttention<num_heads = {heads}>({'p' if 'q' in packed else 'q, p'})"
        return parse(f"({inputs}) => (float16[2, ?, {width}] y) {{ {node} }}")
    inputs = ", ".join(f"float16[2, {length}, {width}] {x}" for x, length in zip("qkv", "QKK", strict=True))
    return parse(f"({inputs}) => (float16[2, Q, {width}] y) {{ {body} }}", **constants)


@pytest.mark.parametrize("form", ["eager", "sdpa", "packed qkv", "packed kv"])
@pytest.mark.parametrize(
    ("heads", "size"),
    [(3, 40), long(2, 80), long(2, 160), long(1, 512)],
)
def test_attention_is_one_kernel_in_each_exported_form(form, heads, size):
    keys = 35 if form in ("sdpa", "packed qkv") else 77
    q, k, v = (random(2, length, heads * size, dtype=np.float16, seed=i) for i, length in enumerate([35, keys, keys]))
    feed = {"q": q, "k": k, "v": v}
    if form.startswith("packed"):
        parts = [feed.pop(name).reshape(2, keys, heads, size) for name in form.split()[1]]
        feed["p"] = np.stack(parts, 3)
    steps = kinds(exported_attention(form, heads, size), feed, [attention_reference(q, k, v, heads)])
    assert set(steps) == {"attention"}


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_a_softmax_over_a_short_outer_axis_is_one_kernel(operator):
    text = f"(float[2, 16, 4, N] x) => (float[2, 1, 4, N] y) {{ s = {operator}<axis = 1>(x)  y = Conv(s, bins) }}"
    model = parse(text, bins=random(1, 16, 1, 1))
    assert kinds(model, {"x": random(2, 16, 4, 210)}) == ["rows", "gemm"]
    check(model, {"x": random(2, 16, 4, 1)}, {"x": random(2, 16, 4, 7) * 30})
