"""The products of a decoder layer take in its norms, activation and residuals."""

import gc

import numpy as np
import onnx
import onnxruntime_ep_vulkan as vk
import pytest

import command
from harness import assert_close, check, cpu_session, parse, random, vulkan_session

HIDDEN, INNER = 64, 96
TYPES = {np.float32: "float", np.float16: "float16"}

NORMS = {
    "fused": "{y} = SimplifiedLayerNormalization<epsilon = 0.01>({x}, gain)",
    "casts": """{y}_x = Cast<to = 1>({x})  {y}_n = SimplifiedLayerNormalization<epsilon = 0.01>({y}_x, wide_gain)
        {y} = CastLike({y}_n, {x})""",
    "pieces": """{y}_x = Cast<to = 1>({x})  {y}_2 = Pow({y}_x, two)  {y}_m = ReduceMean({y}_2, last)
        {y}_e = Add({y}_m, epsilon)  {y}_r = Sqrt({y}_e)  {y}_i = Reciprocal({y}_r)  {y}_n = Mul({y}_x, {y}_i)
        {y}_c = CastLike({y}_n, {x})  {y} = Mul(gain, {y}_c)""",
}


class Graph:
    def __init__(self, dtype, quantized):
        self.dtype, self.quantized = dtype, quantized
        gain = random(HIDDEN, low=0.5, high=1.5)
        self.weights = {"gain": gain.astype(dtype), "wide_gain": gain, "two": np.float32(2)}
        self.weights |= {"last": np.int64([-1]), "epsilon": np.float32(0.01)}

    def product(self, y, x, depth, columns):
        seed = len(self.weights)
        if not self.quantized:
            self.weights[f"{y}_w"] = random(depth, columns, dtype=self.dtype, low=-0.2, high=0.2, seed=seed)
            return f"{y} = MatMul({x}, {y}_w)"
        self.weights[f"{y}_w"] = random(columns, depth // 32, 16, dtype=np.uint8, low=0, high=256, seed=seed)
        self.weights[f"{y}_s"] = random(columns, depth // 32, dtype=self.dtype, low=-0.03, high=0.03, seed=seed)
        attributes = f"K = {depth}, N = {columns}, bits = 4, block_size = 32"
        return f"{y} = com.microsoft.MatMulNBits<{attributes}>({x}, {y}_w, {y}_s)"

    def model(self, *lines):
        tensor = f"{TYPES[self.dtype]}[1, N, {HIDDEN}]"
        return parse(f"({tensor} x) => ({tensor} y) {{ {' '.join(lines)} }}", **self.weights)


def layer(graph, norm, is_packed):
    """A decoder layer without its attention."""
    if is_packed:
        graph.weights["bias"] = random(2 * INNER, dtype=graph.dtype)
        both = graph.product("both", "second", HIDDEN, 2 * INNER)
        gate_and_up = f"{both}  biased = Add(both, bias)  gate, up = Split<axis = -1, num_outputs = 2>(biased)"
    else:
        gate_and_up = " ".join(graph.product(name, "second", HIDDEN, INNER) for name in ("gate", "up"))
    return graph.model(
        NORMS[norm].format(x="x", y="first"),
        graph.product("heads", "first", HIDDEN, HIDDEN),
        graph.product("out", "heads", HIDDEN, HIDDEN),
        """second, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, out, gain)""",
        gate_and_up,
        "open = Sigmoid(gate)  active = Mul(gate, open)  inner = Mul(active, up)",
        graph.product("down", "inner", INNER, HIDDEN),
        "y = Add(sum, down)",
    )


def explain(model, folder, rows):
    onnx.save(model, folder / "model.onnx")
    return command.succeeds("explain", folder / "model.onnx", f"--shape=x=1,{rows},{HIDDEN}")


@pytest.mark.parametrize(
    ("dtype", "quantized", "norm", "is_packed"),
    [
        (np.float16, True, "casts", False),
        (np.float32, True, "pieces", True),
        (np.float16, False, "pieces", True),
        (np.float32, False, "fused", False),
    ],
)
def test_a_layer_takes_a_dispatch_for_each_product(dtype, quantized, norm, is_packed, tmp_path):
    model = layer(Graph(dtype, quantized), norm, is_packed)
    feeds = [{"x": random(1, rows, HIDDEN, dtype=dtype)} for rows in (1, 35, 0)]
    # The CPU rounds after each of the layer's twelve steps.
    check(model, *feeds, tolerance=1e-2 if dtype == np.float16 else None)
    assert command.field(explain(model, tmp_path, 1), "Dispatches").startswith("4 in 4 steps")
    # Many rows are normalised apart, and a product of them may split its sums over two dispatches.
    assert " in 6 steps" in command.field(explain(model, tmp_path, 35), "Dispatches")


@pytest.mark.parametrize(
    "change",
    [
        ("Pow(n_x, two)", "Abs(n_x)"),
        ("Mul(n_x, n_i)", "Mul(other, n_i)"),
        ("Reciprocal(n_r)", "Div(two, n_r)"),
        ("ReduceMean", "ReduceSum"),
        ("(n_2, last)", "(n_2, rows)"),
        ("Mul(gain,", "Mul(other,"),
    ],
)
def test_what_only_resembles_a_norm_stays_as_it_is(change):
    graph = Graph(np.float32, quantized=False)
    graph.weights["rows"] = np.int64([1])
    norm = NORMS["pieces"].format(x="x", y="n").replace(*change)
    model = graph.model("other = Sin(x)", norm, graph.product("y", "n", HIDDEN, HIDDEN))
    check(model, {"x": random(1, 3, HIDDEN)})


def test_queries_keys_and_values_wait_for_no_barrier(tmp_path):
    graph = Graph(np.float32, quantized=True)
    products = [graph.product(name, "n", HIDDEN, HIDDEN) for name in "qkv"]
    model = graph.model(NORMS["fused"].format(x="x", y="n"), *products, "y = Concat<axis = 1>(q, k, v)")
    report = explain(model, tmp_path, 1)
    assert "3 RmsNorm" in command.field(report, "Fusions")
    assert command.field(report, "Dispatches").startswith("6 in 4 steps, with 1 barrier")


def test_rows_of_any_size_keep_their_precision():
    graph = Graph(np.float16, quantized=True)
    model = graph.model(graph.product("y", "x", HIDDEN, HIDDEN))
    x = random(1, 6, HIDDEN, dtype=np.float16) * np.float16([0, 1e-3, 1e4, 1, 1, 1])[:, None]
    x[0, 3, 5], x[0, 4, 40], x[0, 5, 9] = 300, np.nan, np.inf
    (actual,), (expected,) = (session.run(None, {"x": x}) for session in (vulkan_session(model), cpu_session(model)))
    for row in range(6):
        assert_close(actual[0, row], expected[0, row])


def outlier_cases(rng, depth, columns, bits):
    """Inputs, and steps less their zero point, for which 16-bit integers with a scale for each 32 are too coarse."""
    for size in (30, 300, 3000, 60000):
        for places in (np.s_[5:6], np.s_[::32], np.s_[::2]):
            for pruned in (np.s_[:], np.s_[3::8]):
                x = rng.normal(0, 0.5, depth)
                steps = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (columns, depth))
                x[places], steps[pruned, places] = size, 0
                yield x, steps, pruned
        steps[:, 70] = steps[:, 5] = rng.integers(1, 2 ** (bits - 1), columns)
        x = rng.normal(0, 0.05, depth)
        x[[5, 70]] = size / 10, -size / 10
        yield x, steps, np.s_[:]
        # Equal inputs are all rounded the same way, and equal weights add those errors up.
        x, steps = np.full(depth, 0.3), np.full((columns, depth), 2 ** (bits - 1) - 1)
        x[::32], steps[:, ::32] = size / 2, 0
        yield x, steps, np.s_[:]


@pytest.mark.parametrize(("bits", "block", "rows", "level"), [(4, 32, 1, 0), (8, 16, 3, 4), (4, 16, 1, 2)])
def test_outliers_cost_the_other_inputs_no_precision(bits, block, rows, level):
    depth, columns, blocks, scale = 1000, 37, -(-1000 // block), np.float16(2**-bits / 256)
    text = f"""(float16[{rows}, {depth}] x, uint8[{columns}, {blocks}, {block * bits // 8}] w) => (float16[M, N] y) {{
        y = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = {bits}, block_size = {block},
            accuracy_level = {level}>(x, w, scales) }}"""
    session = vulkan_session(parse(text, scales=np.full((columns, blocks), scale)))
    for row, steps, checked in outlier_cases(np.random.default_rng(0), depth, columns, bits):
        x, codes = random(rows, depth, dtype=np.float16), np.zeros((columns, blocks * block), np.uint8)
        x[-1], codes[:, :depth] = row, steps + 2 ** (bits - 1)
        packed = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
        (y,) = session.run(None, {"x": x, "w": packed.reshape(columns, blocks, -1)})
        exact = (steps * float(scale) @ x[-1].astype(np.float64))[checked]
        # Rounding the result to f16 may alone cost 5e-4.
        assert np.linalg.norm(y[-1, checked] - exact) <= 1e-3 * np.linalg.norm(exact)


def test_accuracy_level_1_rounds_no_input():
    graph = Graph(np.float16, quantized=True)
    model = graph.model(graph.product("y", "x", HIDDEN, HIDDEN).replace("bits = 4", "bits = 4, accuracy_level = 1"))
    x, packed = random(1, 8, HIDDEN, dtype=np.float16), graph.weights["y_w"]
    steps = np.stack([packed & 15, packed >> 4], -1).reshape(HIDDEN, -1, 32) - 8.0
    weights = (steps * graph.weights["y_s"][..., None]).reshape(HIDDEN, HIDDEN).T
    (y,) = vulkan_session(model).run(None, {"x": x})
    # Results that are small by chance would show an input's rounding.
    assert (abs(y - x @ weights) <= abs(x @ weights) / 1024 + 2e-7 * (abs(x) @ abs(weights))).all()


def test_a_normed_gated_pair_keeps_its_precision_beside_outliers():
    graph = Graph(np.float16, quantized=True)
    products = [graph.product(name, "n", HIDDEN, HIDDEN) for name in ("gate", "up")]
    for name in ("gate", "up"):
        graph.weights[f"{name}_w"][..., 0] = 0x88
    graph.weights["gain"] *= 1000
    model = graph.model(NORMS["fused"].format(x="x", y="n"), *products, "y = Mul(gate, up)")
    x = random(1, 2, HIDDEN, dtype=np.float16)
    x[..., ::32] = 3000
    check(model, {"x": x})


def test_a_cast_after_a_norm_still_rounds():
    graph = Graph(np.float32, quantized=False)
    rounding = "coarse = Cast<to = 16>(n)  fine = Cast<to = 1>(coarse)"
    model = graph.model(NORMS["fused"].format(x="x", y="n"), rounding, graph.product("y", "fine", HIDDEN, HIDDEN))
    # No element of this input's norm is close enough to a tie for the two providers to round it differently.
    check(model, {"x": np.resize(np.float32([1, -2, 3, 5]), (1, 1, HIDDEN))})


def test_tied_embeddings_share_the_heads_weights():
    words, table = 16384, random(16384, 8, 16, dtype=np.uint8, low=0, high=256)
    text = f"""(int64[N] ids) => (float[N, {words}] logits) {{
        rows = Reshape(table, shape)
        x = com.microsoft.GatherBlockQuantized<block_size = 32>(rows, ids, scales)
        logits = com.microsoft.MatMulNBits<K = 256, N = {words}, block_size = 32>(x, table, scales) }}"""
    model = parse(text, table=table, shape=np.int64([words, 128]), scales=random(words, 8, low=0.01, high=0.02))
    gc.collect()
    before = vk.memory_stats()["in_use"]
    session = check(model, {"ids": np.int64([words - 1])})
    assert table.nbytes < vk.memory_stats()["in_use"] - before < 2 * table.nbytes
    del session
