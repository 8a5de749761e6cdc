"""Products of 8-bit integers with constant weights, which run on the kernels for bytes."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from harness import check, parse, random, vulkan_session
from kernel_names import explain

U8, I8 = np.uint8, np.int8
TIERS = [{}, {"tier": "portable"}]


def stored_types(text):
    """The type of each kernel's result, from what `explain` prints."""
    return [re.findall(r"^  %\d+: (\w+)", kernel, re.MULTILINE)[-1] for kernel in text.split("kernel for")[1:]]


def integers(*shape, dtype, seed=0):
    return random(*shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, seed=seed)


@pytest.mark.parametrize("options", TIERS)
@pytest.mark.parametrize(
    ("node", "x", "w", "zero_points"),
    [
        ("MatMulInteger(x, w)", ((2, 9, 48), U8), ((48, 20), I8), {}),
        # Sums far beyond 2^24, in few rows.
        ("MatMulInteger(x, w, xz, wz)", ((4112,), U8), ((4112, 7), U8), {"xz": U8(255), "wz": U8([255, 0] * 3 + [9])}),
        ("ConvInteger<pads = [1, 1, 1, 1]>(x, w, xz)", ((2, 32, 9, 18), I8), ((24, 32, 3, 3), I8), {"xz": I8(-77)}),
        # Whole rows of taps lie in the padding, which counts all the same.
        (
            "ConvInteger<dilations = [5, 5], pads = [5, 5, 5, 5]>(x, w, xz)",
            ((1, 64, 7, 40), U8),
            ((8, 64, 3, 3), I8),
            {"xz": U8(0)},
        ),
        (
            "ConvInteger<group = 2, strides = [2], pads = [3, 1]>(x, w, xz, wz)",
            ((1, 32, 21), U8),
            ((8, 16, 5), U8),
            {"xz": U8(3), "wz": U8(200)},
        ),
    ],
)
def test_sums_are_exact(node, x, w, zero_points, options):
    feeds, weights = {"x": integers(*x[0], dtype=x[1])}, integers(*w[0], dtype=w[1], seed=1)
    model = parse(f"({x[1].__name__}{list(x[0])} x) => (int32[] y) {{ y = {node} }}", w=weights, **zero_points)
    # Without VNNI, the CPU provider saturates pairs of products.
    [expected] = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(vulkan_session(model, options).run(None, feeds)[0], expected, strict=True)


@pytest.mark.parametrize("options", TIERS)
def test_a_zero_point_from_the_data(options):
    model = parse(
        """(float[N, 64] x) => (float[N, 24] y) {
            q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  f = Cast<to = 1>(p)  y = Mul(f, s) }""",
        w=integers(64, 24, dtype=I8) // 2,
    )
    for rows in (1, 37):
        check(model, {"x": random(rows, 64, low=-1, high=3)}, options=options)


@pytest.mark.parametrize("layers", [1, 3, 6])
def test_layers_that_share_a_zero_point_from_the_data_take_one_kernel_each(tmp_path, layers):
    outputs = ", ".join(f"int32[9, 24] y{index}" for index in range(layers))
    products = " ".join(f"y{index} = MatMulInteger(q, w{index}, z)" for index in range(layers))
    model = parse(
        f"(float[9, 64] x) => ({outputs}) {{ q, s, z = DynamicQuantizeLinear(x)  {products} }}",
        **{f"w{index}": integers(64, 24, dtype=I8, seed=index) // 2 for index in range(layers)},
    )
    feeds = {"x": random(9, 64, low=-1, high=3)}
    check(model, feeds)
    # The rows' least and greatest values, then the scale with the zero point, then the bytes.
    assert stored_types(explain(model, tmp_path, feeds)) == ["float32"] * 3 + ["uint8"] + ["int32"] * layers


@pytest.mark.parametrize("options", TIERS)
@pytest.mark.parametrize(("shape", "second"), [((16, 32), "Transpose(w)"), ((32, 16), "Reshape(w, other)")])
def test_a_weight_that_two_products_read_in_different_ways(options, shape, second):
    model = parse(
        f"""(uint8[5, {shape[0]}] a, uint8[5, {shape[1]}] b) => (int32[] y, int32[] t) {{
            y = MatMulInteger(a, w, z)  v = {second}  t = MatMulInteger(b, v, z) }}""",
        w=integers(*shape, dtype=I8) // 2,
        z=U8(7),
        other=np.array(shape[::-1]),
    )
    check(model, {"a": integers(5, shape[0], dtype=U8), "b": integers(5, shape[1], dtype=U8)}, options=options)


@pytest.mark.parametrize("options", TIERS)
def test_padding_holds_a_zero_point_from_the_data(options):
    model = parse(
        "(uint8[1, 16, 6, 5] x, uint8 z) => (int32[] y) { y = ConvInteger<pads = [1, 2, 1, 0]>(x, w, z) }",
        w=integers(8, 16, 3, 3, dtype=U8),
    )
    check(model, *({"x": integers(1, 16, 6, 5, dtype=U8), "z": np.array(z, U8)} for z in (0, 201)), options=options)


@pytest.mark.parametrize("options", TIERS)
def test_padding_holds_the_zero_point_of_a_dynamic_range(options):
    model = parse(
        """(float[N, 16, 6, 5] x) => (int32[] y) {
            q, s, z = DynamicQuantizeLinear(x)  y = ConvInteger<pads = [1, 2, 1, 0]>(q, w, z) }""",
        w=integers(8, 16, 3, 3, dtype=U8),
    )
    check(model, *({"x": random(n, 16, 6, 5, low=-n, high=2)} for n in (1, 3)), options=options)


def test_a_qdq_block_stays_in_bytes_between_its_layers(tmp_path):
    def requantise(name):
        return f"{name}q = QuantizeLinear({name}, s, z)  {name}d = DequantizeLinear({name}q, s, z)"

    model = parse(
        f"""(int8[1, 10, 10, 16] x) => (int8[1, 10, 10, 16] y) {{
            t = Transpose<perm = [0, 3, 1, 2]>(x)  d = DequantizeLinear(t, s, z)
            u = DequantizeLinear(uq, ws)  a = Conv<pads = [1, 1, 1, 1]>(d, u)  {requantise("a")}
            v = DequantizeLinear(vq, ws)  b = Conv(ad, v)  {requantise("b")}
            w = DequantizeLinear(wq, ws)  e = Conv(d, w)  {requantise("e")}
            c = Add(bd, ed)  q = QuantizeLinear(c, s, z)  y = Transpose<perm = [0, 2, 3, 1]>(q) }}""",
        # With powers of two, the CPU's floats are exact too.
        s=np.float32(2**-4),
        z=I8(-20),
        ws=np.float32(2**-10),
        uq=integers(32, 16, 3, 3, dtype=I8) // 2,
        wq=integers(16, 16, 1, 1, dtype=I8) // 2,
        vq=integers(16, 32, 1, 1, dtype=I8) // 2,
    )
    feeds = {"x": integers(1, 10, 10, 16, dtype=I8)}
    check(model, feeds)
    text = explain(model, tmp_path, feeds)
    assert (text.count(" of bytes "), stored_types(text)) == (3, ["int8"] * 3), text


@pytest.mark.parametrize(
    ("rest", "outputs"),
    [
        ("y = QuantizeLinear(a, step, z)", ""),
        ("r = Relu(a)  y = QuantizeLinear(r, step, z)", ""),
        ("r = Relu(a)  y = QuantizeLinear(r, step, z)", ", float[9, 24] r"),
        ("y = QuantizeLinear(a, step, z)", ", float[9, 24] a"),
        ("r = Relu(a)  y = QuantizeLinear(r, negative, z)", ""),
        ("y = QuantizeLinear(a, steps, zs)", ""),
    ],
)
def test_the_next_scale_joins_a_layers_own_only_where_nothing_else_sees_that(rest, outputs):
    # With powers of two, the CPU's floats are exact too.
    constants = {"step": np.float32(0.25), "negative": np.float32(-0.25), "zs": np.zeros(24, I8)}
    constants["steps"] = np.float32(2) ** -(np.arange(24, dtype=np.float32) % 3)
    model = parse(
        f"""(int8[9, 32] x) => (int8[9, 24] y{outputs}) {{
            d = DequantizeLinear(x, s, z)  w = DequantizeLinear(wq, s)  a = Gemm(d, w, bias)  {rest} }}""",
        s=np.float32(2**-5),
        z=I8(-3),
        wq=integers(32, 24, dtype=I8) // 2,
        bias=np.arange(24, dtype=np.float32) / 8,
        **{name: value for name, value in constants.items() if re.search(rf"\b{name}\b", rest)},
    )
    check(model, {"x": integers(9, 32, dtype=I8)})


def test_pooling_reads_the_bytes_of_the_layer_before_it(tmp_path):
    model = parse(
        """(int8[1, 10, 10, 16] x) => (int8[1, 5, 5, 32] y) {
            t = Transpose<perm = [0, 3, 1, 2]>(x)  d = DequantizeLinear(t, s, z)
            w = DequantizeLinear(wq, ws)  c = Conv(d, w)  cq = QuantizeLinear(c, s, z)  cd = DequantizeLinear(cq, s, z)
            p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(cd)
            q = QuantizeLinear(p, other, z)  y = Transpose<perm = [0, 2, 3, 1]>(q) }""",
        s=np.float32(2**-4),
        other=np.float32(2**-3),
        z=I8(-20),
        ws=np.float32(2**-10),
        wq=integers(32, 16, 1, 1, dtype=I8) // 2,
    )
    feeds = {"x": integers(1, 10, 10, 16, dtype=I8)}
    check(model, feeds)
    report = explain(model, tmp_path, feeds)
    assert stored_types(report) == ["int8"] * 2
    assert re.search(r"int8\[\d+\] = Max\(.*each 9", report), report


def test_pooling_after_a_negative_scale_takes_the_least_byte():
    graph = """(int8[1, 3, 6, 6] x) => (float[1, 3, 3, 3] y) {
        d = DequantizeLinear(x, s, z)  y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(d) }"""
    for scale in (-0.25, 0.25):
        check(parse(graph, s=np.float32(scale), z=I8(5)), {"x": integers(1, 3, 6, 6, dtype=I8)})


def test_quantising_saturates_at_every_magnitude():
    sizes = np.float32([0.5, 1.5, 2.5, 126.5, 300, 2**22, 2**23 + 1, 12582912, 2**24, 3e9, 3e38, np.inf])
    x = np.concatenate([sizes, -sizes, np.float32([np.nan])])
    model = parse("(float[N] x) => (int8[N] y) { y = QuantizeLinear(x, s, z) }", s=np.float32(1), z=I8(-3))
    expected = np.nan_to_num(np.clip(np.rint(x) - 3, -128, 127), nan=-128).astype(I8)
    np.testing.assert_array_equal(vulkan_session(model).run(None, {"x": x})[0], expected)
