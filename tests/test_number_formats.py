"""Products in bfloat16, in QDQ's 8 bits, and in float16 at the user's wish."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import command
from harness import assert_close, check, cpu_session, parse, random, vulkan_session
from kernel_names import explain

BF16 = onnx.helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def in_bf16(array):
    return array.astype(BF16).astype(np.float32)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("nodes", "shapes", "kernel"),
    [
        ("p = MatMul(A, B)  Y = Add(p, C)", [(70, 136), (136, 72), (72,)], "Product"),
        ("p = MatMul(A, B)  Y = Add(p, C)", [(2, 67), (67, 13), (13,)], "Product"),
        ("Y = Conv<pads = [1, 1, 1, 1]>(A, B, C)", [(2, 16, 9, 7), (24, 16, 3, 3), (24,)], "Product"),
        ("Y = Conv<group = 16>(A, B, C)", [(1, 16, 9, 7), (16, 1, 3, 3), (16,)], "Product"),
        ("s = MatMul(A, B)  w = Softmax(s)  Y = MatMul(w, C)", [(2, 70, 32), (2, 32, 90), (2, 90, 32)], "Attention"),
    ],
)
def test_bfloat16_is_loaded_as_it_is_and_keeps_its_range(tmp_path, nodes, shapes, kernel):
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in zip("abc", shapes, strict=True))

    def model(to):
        casts = "  ".join(f"{name.upper()} = Cast<to = {to}>({name})" for name in "abc")
        return parse(f"({inputs}) => (float[] y) {{ {casts}  {nodes}  y = Cast<to = 1>(Y) }}", opset=22)

    # Neither factor is within float16's range.
    scales = [2.0**40, 2.0**-42, 1]
    feeds = {name: in_bf16(random(*shapes[at], seed=at) * scales[at]) for at, name in enumerate("abc")}
    expected = cpu_session(model(TensorProto.FLOAT)).run(None, feeds)[0]
    # One rounding is up to 2^-8 of a value, and about a third of that on average.
    assert error(vulkan_session(model(TensorProto.BFLOAT16)).run(None, feeds)[0], expected) < 2**-8
    lines = explain(model(TensorProto.BFLOAT16), tmp_path, feeds).splitlines()
    assert [line.split()[1].startswith("bfloat16") for line in lines if f" = {kernel}(" in line] == [True]


def test_a_product_rounds_to_bfloat16_over_all_its_range():
    """The second row passes through the product's epilogue: ties, subnormals, the greatest numbers and NaN."""
    text = """(float[24, 16] x, float[24, 16] other) => (float[16, 48] y) {
        p = MatMul(x, w)  s = Where(keeps, p, other)  n = Cast<to = 16>(s)  q = Transpose(n)  t = Concat<axis = 1>(q, q)
        y = Cast<to = 1>(t) }"""
    model = parse(text, opset=22, w=np.eye(16, dtype=np.float32), keeps=np.arange(24)[:, None] != 1)
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0xBF817FFF, 0x00018000, 0x80008001, 0x007FFFFF, 0x80000000]
    bits += [0x7F7F7FFF, 0x7F7F8000, 0xFF00C000, 0x7F800000, 0xFF800000, 0x7F800001, 0xFFFFFFFF, 0x7FFFFFFF]
    feeds = {"x": in_bf16(random(24, 16)), "other": np.tile(np.array(bits, np.uint32).view(np.float32), (24, 1))}
    with np.errstate(invalid="ignore"):
        expected = in_bf16(np.where(np.arange(24)[:, None] != 1, feeds["x"], feeds["other"]))
    np.testing.assert_array_equal(vulkan_session(model).run(None, feeds)[0][:, :24].T, expected)


def qdq_layer(node, x_shape, w_shape, axis, dtype=np.uint8):
    kind, channels = np.dtype(dtype).name, w_shape[axis or 0]
    per_channel = () if axis is None else (channels,)
    model = parse(
        f"""({kind}{list(x_shape)} q) => (float[] y) {{
            x = DequantizeLinear(q, xs, xz)  w = DequantizeLinear<axis = {axis or 0}>(wq, ws, wz)  y = {node}
        }}""",
        xs=np.float32(0.02),
        xz=dtype(101),
        wq=random(*w_shape, dtype=np.int8, low=-128, high=128),
        ws=random(*per_channel, low=0.01, high=0.03),
        wz=random(*per_channel, dtype=np.int8, low=-5, high=5),
        **({"b": random(channels)} if "b)" in node else {}),
    )
    return model, {"q": random(*x_shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1)}


@pytest.mark.parametrize(
    "layer",
    [
        ("Conv<pads = [1, 1, 1, 1]>(x, w, b)", (2, 80, 6, 5), (24, 80, 3, 3), 0),
        ("Conv<group = 2>(x, w)", (1, 8, 9), (6, 4, 3), None, np.int8),
        ("MatMul(x, w)", (2, 5, 640), (640, 24), -1),
        ("Gemm<transB = 1>(x, w, b)", (20, 640), (24, 640), 0, np.int8),
    ],
)
def test_a_qdq_layer_multiplies_its_integers(tmp_path, layer):
    model, feeds = qdq_layer(*layer)
    check(model, feeds)
    report = explain(model, tmp_path, feeds)
    stored = "int8" if max(layer[2][1:]) > 16 and " of bytes " in report else "float16"
    assert stored in next(line for line in report.splitlines() if line.endswith("= weight")), report


def test_a_weight_with_scales_along_its_sums_stays_in_floats(tmp_path):
    model, feeds = qdq_layer("MatMul(x, w)", (5, 24), (24, 24), 0)
    check(model, feeds)
    assert "not one for each output channel" in explain(model, tmp_path, feeds)


def transformer_layer(gain=1.0):
    weights = {name: random(64, 64, seed=ord(name[1])) / 8 for name in ("wq", "wk", "wv", "wo")}
    return parse(
        """(float[2, T, 64] x, float[T, 1] at) => (float[2, T, 64] y, float[T, 8] angles) {
            n = LayerNormalization(x, g)  q = MatMul(n, wq)  k = MatMul(n, wk)  v = MatMul(n, wv)
            t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, t)  d = Div(s, root)  p = Softmax(d)  a = MatMul(p, v)
            o = MatMul(a, wo)  y = Add(x, o)  angles = MatMul(at, frequencies)
        }""",
        **(weights | {"wo": weights["wo"] * np.float32(gain)}),
        g=random(64, low=0.5, high=1.5),
        root=np.float32(8),
        frequencies=random(1, 8, low=0, high=1),
    )


LAYER_FEEDS = {"x": random(2, 20, 64), "at": np.arange(70_000, 70_020, dtype=np.float32)[:, None]}


def test_f32_keeps_its_digits_beside_dead_filters_and_outliers():
    """Trained layers have all of these. On some GPUs they run as scaled pieces of f16."""
    x, w = np.maximum(random(2, 64, 48, 48), 0), random(96, 64, 3, 3, seed=1)
    x[0, :, 5], x[1, 9, 30, 7], x[1, 20:24] = 0, 3e7, x[1, 20:24] * 1e-12
    w[::7], w[:, 40:44], w[1::5, 9], w[3, :, 0] = w[::7] * 1e-22, w[:, 40:44] * 1e-15, 0, 0
    model = parse(
        "(float[2, 64, 48, 48] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1], strides = [1, 2]>(x, w) }", w=w
    )
    [y] = vulkan_session(model).run(None, {"x": x})
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, :, ::2]
    exact, sizes = (np.einsum("nchwij,ocij->nohw", patches, each, optimize=True) for each in (w, np.abs(w)))
    assert (np.abs(y - exact) <= 2e-6 * sizes).all()


def test_half_precision_halves_the_layers_and_nothing_else(tmp_path):
    model = transformer_layer()
    (y, angles), expected = vulkan_session(model, {"precision": "f16"}).run(None, LAYER_FEEDS), cpu_session(model)
    assert 1e-5 < error(y, expected.run(None, LAYER_FEEDS)[0]) < 1e-3
    assert_close(angles, expected.run(None, LAYER_FEEDS)[1])
    report = explain(model, tmp_path, LAYER_FEEDS, "--precision", "f16")
    assert (report.count("float16[4096] = weight"), report.count("float32[4096]")) == (4, 0)
    assert "float16" in next(line for line in report.splitlines() if " = Attention(" in line)


def test_half_precision_splits_pools_and_joins_in_float16(tmp_path):
    model = parse(
        """(float[1, 16, 8, 8] x) => (float[] y, float[] kept) {
            c = Conv(x, first)  r = Relu(c)  a, b = Split<axis = 1, num_outputs = 2>(r)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)  u = Resize(p, , scales)
            j = Concat<axis = 1>(u, b)  y = Conv(j, second)  kept = Concat<axis = 1>(x, y) }""",
        first=random(32, 16, 1, 1) / 4,
        second=random(16, 32, 1, 1, seed=1) / 4,
        scales=np.float32([1, 1, 2, 2]),
    )
    feeds = {"x": random(1, 16, 8, 8, seed=2)}
    y, kept = vulkan_session(model, {"precision": "f16"}).run(None, feeds)
    assert 1e-5 < error(y, cpu_session(model).run(None, feeds)[0]) < 1e-3
    np.testing.assert_array_equal(kept[:, :16], feeds["x"])
    lines = explain(model, tmp_path, feeds, "--precision", "f16").splitlines()
    assert ["float16" in line for line in lines if " = Assemble(" in line] == [True, False]


@pytest.mark.parametrize("gain", [1e7, 1e-7])
def test_a_weight_beyond_float16_stays_as_it_is(gain):
    model = transformer_layer(gain)
    model.graph.output[0].name, feeds = "o", LAYER_FEEDS
    actual, expected = (
        vulkan_session(model, {"precision": "f16"}).run(["o"], feeds),
        cpu_session(model).run(["o"], feeds),
    )
    assert error(actual[0], expected[0]) < 3e-3


def test_check_says_what_half_precision_costs(tmp_path):
    onnx.save(transformer_layer(), tmp_path / "model.onnx")
    report = command.succeeds("check", tmp_path / "model.onnx", "-d", "T=20", "--precision", "f16")
    assert "In f16       y: off by " in report
    assert command.field(report, "Verdict") == "agrees"
