"""What follows from weights alone is computed once, at load, and takes the place of the weights."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import command
from harness import assert_close, check, cpu_session, parse, random, vulkan_session

MIB = 1 << 20


def bytes8(*shape, dtype=np.int8, seed=0):
    return random(*shape, dtype=dtype, seed=seed)


def unoptimised():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


@pytest.fixture
def plan(tmp_path):
    """Checks a model alone against the CPU, and gives its number of steps and the size of its weights."""

    def measure(model, **feed):
        files = [tmp_path / name for name in ("model.onnx", "in.npz", "out.npz")]
        onnx.save(model, files[0])
        np.savez(files[1], **feed)
        flags = ["-i", files[1], "-o", files[2], "--runs=1", "--json", "--profile"]
        report = json.loads(command.succeeds("bench", files[0], *flags))
        for actual, expected in zip(np.load(files[2]).values(), cpu_session(model).run(None, feed), strict=True):
            assert_close(actual, expected)
        return len(report["steps"]), report["weight_bytes"]

    return measure


def test_a_weight_norm_replaces_its_weights(plan):
    text = """(float[N, 32] x) => (float[N, 24] y) {
        n = ReduceL2(v, axes)  u = Div(v, n)  t = Mul(u, g)  w = Transpose(t)  y = MatMul(x, w) }"""
    v = random(24, 32)
    assert plan(parse(text, v=v, g=random(24, 1), axes=[1]), x=random(5, 32)) == (1, v.nbytes)


def test_a_small_product_of_weights_is_kept_though_it_is_larger(plan):
    text = "(float[N, 48, 40] x) => (float[N, 48, 40] y) { bias = MatMul(a, b)  y = Add(x, bias) }"
    assert plan(parse(text, a=random(48, 4), b=random(4, 40)), x=random(2, 48, 40)) == (1, 4 * 48 * 40)


def test_products_of_one_table_are_kept_and_repeated_in_the_run(plan):
    """As for the relative positions in each layer of DeBERTa."""
    layer = "p{0} = MatMul(table, w{0})  t{0} = Tile(p{0}, batch)  m{0} = Transpose<perm = [0, 2, 1]>(t{0})"
    text = f"""(float[3, 5, 400] x) => (float[3, 5, 400] y) {{
        {layer.format(1)}  {layer.format(2)}  h = MatMul(x, m1)  y = MatMul(h, m2) }}"""
    weights = {"table": random(1, 400, 8) / 8, "w1": random(8, 400) / 8, "w2": random(8, 400, seed=1) / 8}
    assert plan(parse(text, batch=[3, 1, 1], **weights), x=random(3, 5, 400)) == (2, 2 * 4 * 400 * 400)


def test_dequantised_filters_are_packed_for_their_convolution(plan):
    text = """(float[1, 8, 1, 1] x) => (float[1, 24, 1, 1] y) {
        w = DequantizeLinear<axis=0>(q, s)  y = Conv<pads=[1, 1, 1, 1]>(x, w) }"""
    q = bytes8(24, 8, 3, 3)
    assert plan(parse(text, q=q, s=random(24)), x=random(1, 8, 1, 1)) == (1, 4 * q.size)


def test_views_and_tables_that_are_only_looked_up_stay_as_they_are(plan):
    text = """(int64[N] i) => (float[N, 40] y) {
        table = DequantizeLinear(q, s)  x = Gather(table, i)  t = Transpose(w)  h = MatMul(x, w)  y = MatMul(h, t) }"""
    q, w = bytes8(100, 40), random(40, 40)
    assert plan(parse(text, q=q, s=np.float32(0.1), w=w), i=np.array([3, 99]))[1] == q.nbytes + w.nbytes


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.int8, -128), (np.uint8, 255)])
def test_integer_weights_are_centred_once_and_other_readers_see_the_integers(dtype, zero, plan):
    name, w, z = np.dtype(dtype).name, bytes8(40, 72, dtype=dtype), np.full(72, zero, dtype)
    text = f"(uint8[N, 40] x) => (int32[N, 72] y, {name}[40, 72] c) {{ y = MatMulInteger(x, w, , z)  c = Identity(w) }}"
    assert plan(parse(text, w=w, z=z), x=bytes8(5, 40, dtype=np.uint8) % 2)[1] == 2 * w.size


def test_two_products_may_centre_one_weight_differently():
    text = """(uint8[N, 40] x) => (int32[N, 72] a, int32[N, 72] b) {
        a = MatMulInteger(x, w, , first)  b = MatMulInteger(x, w, , second) }"""
    model = parse(text, w=bytes8(40, 72, dtype=np.uint8), first=np.uint8(7), second=np.uint8(200))
    check(model, {"x": bytes8(5, 40, dtype=np.uint8)})


@pytest.mark.parametrize(("kernel", "strides"), [([16], [8]), ([3], [1]), ([4, 6], [2, 3])])
def test_a_transposed_convolution_reads_its_filters_in_place(kernel, strides, plan):
    w, x = random(8, 8, *kernel), random(1, 8, *[1] * len(kernel))
    declared = ", ".join(map(str, x.shape))
    text = f"(float[{declared}] x) => (float[] y) {{ t = ConvTranspose<strides={strides}>(x, w)  y = Neg(t) }}"
    steps, weight_bytes = plan(parse(text, w=w), x=x)
    # The second step puts the channels first.
    assert (steps <= 2, weight_bytes) == (True, w.nbytes)
    check(parse(text.replace("Neg(t)", "Transpose(w)").replace("float[] y", "float[] t, float[] y"), w=w), {"x": x})


@pytest.mark.long
@pytest.mark.parametrize(
    "product", ["w = DequantizeLinear(q, s)  y = MatMul(x, w)", "y = com.microsoft.DynamicQuantizeMatMul(x, q, s)"]
)
def test_a_large_quantised_model_stays_packed(product, tmp_path):
    q = np.ones((1024, 97 * 1024), np.int8)
    model = parse(f"(float[N, 1024] x) => (float[] y) {{ {product} }}", q=q, s=np.float32(1))
    onnx.save(model, tmp_path / "model.onnx")
    report = json.loads(command.succeeds("bench", tmp_path / "model.onnx", "-dN=0", "--runs=1", "--json"))
    assert report["weight_bytes"] == 97 * MIB


def test_random_numbers_are_drawn_in_every_run():
    model = parse(
        "(float[N] x) => (float[N] y) { r = RandomUniformLike(w)  n = Mul(r, w)  y = Add(x, n) }", w=random(40)
    )
    session = vulkan_session(model, session_options=unoptimised())
    first, second = (session.run(None, {"x": random(40)})[0] for _ in range(2))
    assert (first != second).all()


def test_a_fault_among_constants_fails_only_the_runs_that_reach_it():
    text = """(bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { n = Neg(w)  g = Gather(n, far)  p = Add(x, g) },
        else_branch = b () => (float[2] q) { m = Abs(v)  h = Gather(m, near)  q = Add(x, h) }> }"""
    model = parse(text, w=random(40), v=random(50), far=[1, 40], near=[1, 2])
    session = check(model, {"c": np.array(False), "x": random(2)}, session_options=unoptimised())
    with pytest.raises(Exception, match="Gather"):
        session.run(None, {"c": np.array(True), "x": random(2)})


def test_a_loop_reads_what_was_folded_inside_and_outside_it():
    text = """(int64 n, float[1, 20] x) => (float[1, 20] y) { outer = Tanh(w)  y = Loop(n, , x) <
        body = step (int64 i, bool go, float[1, 20] a) => (bool on, float[1, 20] b) {
            on = Identity(go)  inner = Sin(v)  h = MatMul(a, outer)  b = MatMul(h, inner) }> }"""
    model = parse(text, w=random(20, 20), v=random(20, 20, seed=1))
    check(model, {"n": np.array(2), "x": random(1, 20)}, session_options=unoptimised())


@pytest.mark.parametrize(
    ("kept", "dtype"),
    [((1, 1, 48), np.float32), ((6, 1, 48), np.float16), ((1, 64, 1), np.int64), ((6, 64, 1), np.int8)],
)
def test_a_constant_is_stored_without_its_repeats(plan, kept, dtype):
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    small = random(*kept, dtype=dtype)
    model = parse(f"({name}[N] x) => ({name}[6, 64, 48] y) {{ y = Add(x, c) }}", c=np.broadcast_to(small, (6, 64, 48)))
    steps, weight_bytes = plan(model, x=random(1, dtype=dtype))
    assert steps == 1
    assert weight_bytes <= small.nbytes


@pytest.mark.parametrize("place", [0, 47, 48, 64 * 48, -1])
def test_a_constant_that_differs_in_one_element_stays_whole(plan, place):
    c = np.zeros((6, 64, 48), np.float32)
    c.flat[place] = -0.0
    model = parse("(float[N] x) => (float[6, 64, 48] y) { y = Div(x, c) }", c=c)
    assert plan(model, x=np.ones(1, np.float32)) == (1, c.nbytes)


def test_a_constant_that_a_product_reads_keeps_its_repeats(plan):
    text = "(float[128, 128] x) => (float[128, 128] y) { p = MatMul(x, c)  y = Add(p, c) }"
    c = np.tile(random(128), (128, 1))
    assert plan(parse(text, c=c), x=random(128, 128)) == (1, c.nbytes)
