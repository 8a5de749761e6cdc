"""Convolutions that are rewritten to do less work, and the short forms of GELU."""

import math

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto

from harness import check, parse, random, vulkan_session
from kernel_names import explain, kernels, kinds


@pytest.mark.parametrize(
    ("x", "w", "attributes", "kernel"),
    [
        ((2, 3, "H", "W"), (16, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]", "[7, 4]"),
        ((1, 3, "H", "W"), (8, 3, 5, 6), "strides = [1, 2], pads = [0, 2, 1, 0]", "[5, 3]"),
        ((1, 3, 3, "H", "W"), (8, 3, 3, 5, 5), "dilations = [1, 1, 2], pads = [1, 2, 2, 1, 2, 2]", "[5, 5]"),
        ((2, 3, "H", "W"), (8, 3, 7, 7), "strides = [4, 4], pads = [2, 2, 2, 2]", "[7, 4]"),
        ((2, 3, "H", "W"), (8, 3, 8, 8), "strides = [8, 8]", "[8, 1]"),
        ((1, 3, "H", "W"), (8, 3, 7, 6), "strides = [2, 6], pads = [0, 1, 0, 3]", "[7, 1]"),
    ],
)
def test_a_first_layer_loads_whole_chunks(tmp_path, x, w, attributes, kernel):
    shape = ", ".join(map(str, x))
    weights = (random(*w) / 8).astype(np.float16)
    model = parse(f"(float16[{shape}] x) => (float16[] y) {{ y = Conv<{attributes}>(x, w) }}", w=weights)
    for size in ((9, 20), (12, 15)):
        feeds = {"x": random(*x[:-2], *size, dtype=np.float16)}
        # It must reach only the results whose windows hold it.
        feeds["x"][0, 1, ..., 0, 8:10] = np.nan
        check(model, feeds)
    report = explain(model, tmp_path, feeds)
    assert f"kernel {kernel}" in report or "portable tier" in report, report


@pytest.mark.parametrize(
    ("dtype", "w", "attributes"),
    [
        (np.float16, (24, 16, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]"),
        (np.float32, (24, 16, 3, 3, 3), "pads = [2, 1, 1, 0, 1, 1], dilations = [2, 1, 1]"),
        (np.float16, (8, 8, 2, 1, 3), "group = 2, strides = [3, 2, 1], pads = [0, 0, 1, 1, 0, 1]"),
        (np.float32, (8, 16, 1, 1, 1), "strides = [2, 1, 1]"),
    ],
)
def test_a_volume_is_read_in_place(tmp_path, dtype, w, attributes):
    kind = "float" if dtype == np.float32 else "float16"
    model = parse(
        f"""({kind}[N, D, H, W, 16] x) => ({kind}[] y) {{
            t = Transpose<perm = [0, 4, 1, 2, 3]>(x)  c = Conv<{attributes}>(t, w)
            y = Transpose<perm = [0, 2, 3, 4, 1]>(c) }}""",
        w=(random(*w) / 16).astype(dtype),
    )
    feeds = [{"x": random(*shape, 16, dtype=dtype)} for shape in ((2, 5, 16, 24), (1, 3, 1, 2))]
    check(model, *feeds)
    report = explain(model, tmp_path, feeds[0])
    assert report.count("kernel for") == 1, report


@pytest.mark.parametrize(
    ("dtype", "channels", "filters"), [(np.float32, 128, 3), (np.float16, 128, 16), (np.float16, 64, 24)]
)
def test_a_convolution_of_a_doubled_image_runs_by_phases(tmp_path, dtype, channels, filters):
    kind = "float" if dtype == np.float32 else "float16"
    model = parse(
        f"""({kind}[N, {channels}, H, W] x) => ({kind}[] y) {{
            r = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)
            c = Conv<pads = [1, 1, 1, 1]>(r, w, b)  a = LeakyRelu<alpha = 0.8>(c)
            y = Transpose<perm = [0, 2, 3, 1]>(a) }}""",
        s=np.float32([1, 1, 2, 2]),
        w=(random(filters, channels, 3, 3) / 32).astype(dtype),
        b=random(filters, dtype=dtype),
    )
    feeds = [{"x": random(n, channels, *size, dtype=dtype)} for n, size in ((2, (5, 7)), (1, (1, 50)), (1, (70, 90)))]
    feeds[0]["x"][1, 3, 4, 0] = np.nan
    check(model, *feeds)
    assert "kernel [2, 2], pads [1, 1], 4 phases" in explain(model, tmp_path, feeds[0])
    # Runs of 16 results or more are written where they belong.
    assert kinds(model, feeds[0])[-1] == ("conv" if filters >= 16 else "elementwise")


@pytest.mark.parametrize(("taps", "size"), [(7, (30, 28)), (5, (14, 14)), (9, (40, 70))])
def test_a_depthwise_filter_keeps_infinities_to_their_windows(taps, size):
    """On some GPUs its taps lie among zeros in a matrix."""
    model = parse(
        f"""(float16[N, H, W, 48] x) => (float16[] y) {{
            t = Transpose<perm = [0, 3, 1, 2]>(x)  c = Conv<group = 48, pads = {[taps // 2] * 4}>(t, w, b)
            s = Sigmoid(c)  g = Mul(c, s)  a = Add(g, t)  y = Transpose<perm = [0, 2, 3, 1]>(a) }}""",
        w=random(48, 1, taps, taps, dtype=np.float16, low=0.01, high=0.2),
        b=random(48, dtype=np.float16),
    )
    x = random(48, *size, 48, dtype=np.float16)
    x[3, 5, 6, 7], x[40, 0, 13, 46] = np.inf, np.nan
    check(model, {"x": x})


@pytest.mark.parametrize(("dtype", "flags"), [(np.float16, ()), (np.float32, ("--precision", "f16"))])
def test_channels_are_padded_to_whole_chunks(tmp_path, dtype, flags):
    kind = "float16" if dtype == np.float16 else "float"
    model = parse(
        f"""({kind}[N, 18, H, W] x) => ({kind}[] y) {{
            t = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(t)  u = Conv<pads = [1, 0, 1, 0]>(r, v)  y = Add(u, t) }}""",
        w=random(10, 18, 3, 3, dtype=dtype) / 16,
        v=random(10, 10, 3, 1, dtype=dtype, seed=1) / 8,
    )
    feeds = [{"x": random(n, 18, *size, dtype=dtype)} for n, size in ((2, (9, 20)), (1, (1, 3)))]
    feeds[0]["x"][0, 17, 4, 8] = np.nan
    check(model, *feeds, options=dict([("precision", "f16")] if flags else []), tolerance=5e-3)
    report = explain(model, tmp_path, feeds[0], *flags)
    assert ("s2, 24], kernel" in report and "s2, 16], kernel" in report) or "portable tier" in report, report


def test_a_batch_norm_of_constants_is_one_kernel():
    names = {name: np.abs(random(24, seed=seed)) for seed, name in enumerate(["scale", "bias", "mean", "variance"])}
    model = parse(
        "(float[2, 24, 5] x) => (float[] y) { y = BatchNormalization(x, scale, bias, mean, variance) }", **names
    )
    assert len(kernels(model, {"x": random(2, 24, 5, seed=9)})) == 1


def widening_block(dtype, main="Conv(h, wh, bh)", shortcut="Conv<strides = [2, 3]>(s, ws, bs)", outputs="y"):
    """`h` and `s` follow from layers, so their channels are last."""
    kind = "float16" if dtype == np.float16 else "float"
    shapes = {"w": (8, 3, 1, 1), "v": (16, 3, 1, 1), "wh": (8, 1, 1), "ws": (16, 1, 1), "bh": (), "bs": ()}
    shapes = {name: shape if len(name) == 1 else (24, *shape) for name, shape in shapes.items()}
    return parse(
        f"""({kind}[N, 3, H, W] a, {kind}[M, 3, I, J] b) => ({", ".join(f"{kind}[] {name}" for name in outputs)}) {{
            h = Conv(a, w)  s = Conv(b, v)  m = {main}  c = {shortcut}  y = Add(m, c) }}""",
        **{name: random(*shape, dtype=dtype, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())},
    )


def block_feeds(dtype, a, b):
    return {"a": random(a[0], 3, *a[1:], dtype=dtype), "b": random(b[0], 3, *b[1:], dtype=dtype, seed=1)}


@pytest.mark.parametrize(("dtype", "main"), [(np.float16, "Conv(h, wh, bh)"), (np.float32, "Conv(h, wh)")])
def test_a_shortcut_is_summed_in_its_blocks_product(tmp_path, dtype, main):
    model = widening_block(dtype, main)
    # The last two are sums that broadcast.
    sizes = [((2, 5, 4), (2, 9, 12)), ((1, 33, 20), (1, 66, 58)), ((2, 5, 4), (2, 2, 3)), ((1, 5, 4), (3, 9, 12))]
    feeds = [block_feeds(dtype, *each) for each in sizes]
    check(model, *feeds)
    assert [explain(model, tmp_path, feeds[at]).count(" = Product(") for at in (0, 2)] == [3, 4]


@pytest.mark.parametrize(
    ("shortcut", "outputs", "size"),
    [("Conv(s, ws, bs)", "yc", (5, 4)), ("Conv<pads = [1, 0, 0, 1]>(s, ws, bs)", "y", (4, 3))],
)
def test_a_shortcut_that_is_padded_or_read_again_stays_apart(tmp_path, shortcut, outputs, size):
    model = widening_block(np.float32, shortcut=shortcut, outputs=outputs)
    feeds = block_feeds(np.float32, (2, 5, 4), (2, *size))
    check(model, feeds)
    assert "ConvSum" not in explain(model, tmp_path, feeds)


@pytest.mark.parametrize(
    ("nodes", "exact"),
    [
        ("q = Div(x, c)  e = Erf(q)  y = Add(e, one)", lambda x: math.erfc(-x / 1.5)),
        ("e = Tanh(x)  y = Add(one, e)", lambda x: 1 + math.tanh(x)),
    ],
)
def test_a_curve_plus_one_is_as_close_as_its_two_nodes(nodes, exact):
    model = parse(f"(float[N] x) => (float[N] y) {{ {nodes} }}", c=np.float32(1.5), one=np.float32(1))
    x = np.concatenate([np.linspace(-9, 9, 4001), [1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]]).astype(np.float32)
    [y] = vulkan_session(model).run(None, {"x": x})
    np.testing.assert_allclose(y, [exact(float(each)) for each in x], rtol=0, atol=3e-7)
    # GELU multiplies these by x.
    assert (y[x < -1e20] == 0).all()


@pytest.mark.parametrize(
    ("nodes", "factor"),
    [
        ("y = Gelu(x)", math.sqrt(0.5)),
        ("q = Div(x, root)  e = Erf(q)  p = Add(e, one)  m = Mul(x, p)  y = Mul(m, half)", 1 / 1.4140625),
        ("q = Mul(inverse, x)  e = Erf(q)  p = Add(one, e)  m = Mul(half, p)  y = Mul(x, m)", 0.70703125),
    ],
)
def test_gelu_in_16_bits_is_right_to_its_last_bit_or_a_millionth(nodes, factor):
    numbers = {"root": math.sqrt(2), "inverse": math.sqrt(0.5), "one": 1, "half": 0.5}
    constants = {name: np.float16(number) for name, number in numbers.items() if name in nodes}
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    # ONNX Runtime would make a Gelu of these, whose root has more digits.
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = parse(f"(float16[N] x) => (float16[N] y) {{ {nodes} }}", **constants)
    [y] = vulkan_session(model, session_options=options).run(None, {"x": x})
    exact = [each * math.erfc(-each * factor) / 2 for each in x.tolist()]
    np.testing.assert_allclose(y.astype(np.float64), exact, rtol=2**-10, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "activation", "kernel"),
    [
        (np.float16, "LeakyRelu<alpha = 0.1>", (7,)),
        (np.float32, "LeakyRelu<alpha = 0.3>", (3,)),
        (np.float16, "Relu", (3, 3)),
        (np.float32, "Relu", (3, 3)),
    ],
)
def test_a_residual_block_rectifies_in_its_convolution(dtype, activation, kernel):
    kind, axes = "float" if dtype == np.float32 else "float16", ", ".join("HW"[: len(kernel)])
    same = '<auto_pad = "SAME_UPPER">'
    text = f"""({kind}[N, 3, {axes}] x) => ({kind}[N, 16, {axes}] y) {{
        t = Conv(x, first)  a = {activation}(t)  c = Conv{same}(a, w)  b = {activation}(c)  d = Conv{same}(b, w)
        y = Add(d, t) }}"""
    weights = {"first": random(16, 3, *[1] * len(kernel)), "w": random(16, 16, *kernel) / 8}
    model = parse(text, **{name: weight.astype(dtype) for name, weight in weights.items()})
    feeds = [{"x": random(n, 3, *[size] * len(kernel), dtype=dtype)} for n, size in [(2, 21), (1, 1)]]
    check(model, *feeds)
    assert kinds(model, feeds[0])[:3] == ["gemm", "conv", "conv"]


@pytest.mark.parametrize(("activation", "slope"), [("Relu", 0), ("LeakyRelu<alpha = 0.25>", 0.25)])
@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_a_rectifying_convolution_keeps_infinities_and_nan(tmp_path, activation, slope, to):
    text = f"""(float[1, N, 8] x) => (float[1, 1, N] y, float[1, 8, N] kept) {{
        narrow = Cast<to = {to}>(x)  t = Transpose<perm = [0, 2, 1]>(narrow)  kept = Cast<to = 1>(t)
        r = {activation}(t)  w = Cast<to = {to}>(ones)  c = Conv<pads = [1, 1]>(r, w)  y = Cast<to = 1>(c) }}"""
    model = parse(text, opset=22, ones=np.ones((1, 8, 3), np.float32))
    x = random(1, 40, 8).round()
    x[0, [5, 15, 25], 3] = [np.inf, -np.inf, np.nan]
    rectified = np.where(x < 0, x * slope if slope else 0, x)
    actual = vulkan_session(model).run(None, {"x": x})[0]
    np.testing.assert_array_equal(actual[0, 0], np.convolve(rectified[0].sum(1), np.ones(3), "same"))
    assert "rectified" in explain(model, tmp_path, {"x": x})


@pytest.mark.parametrize("multiplier", [2, 4])
def test_a_depthwise_convolution_with_a_multiplier_has_the_depthwise_kernel(tmp_path, multiplier):
    model = parse(
        """(float[2, 21, 30, 19] x) => (float[] y) {
            t = Transpose<perm = [0, 3, 1, 2]>(x)
            y = Conv<group = 19, strides = [2, 2], pads = [2, 2, 2, 2]>(t, w) }""",
        w=random(19 * multiplier, 1, 5, 5),
    )
    feeds = {"x": random(2, 21, 30, 19)}
    # It must reach only its own channel's outputs.
    feeds["x"][0, 4, 4, 18] = np.nan
    check(model, feeds)
    assert "as conv depthwise" in explain(model, tmp_path, feeds)
