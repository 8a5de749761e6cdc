"""The rewrites of graphs that every model gets."""

import numpy as np
import onnx
import pytest

import command
from harness import check, parse, random

HEADS, KV_HEADS, SIZE, HIDDEN = 4, 2, 16, 32
WIDTHS = {"q": HEADS * SIZE, "k": KV_HEADS * SIZE, "v": KV_HEADS * SIZE}
PRODUCTS = "v = MatMul(x, wv)  q = MatMul(x, wq)  k = MatMul(x, wk)"


def layer(nodes, attended="q, k, v", inputs="", outputs="", turned=SIZE):
    """Attention over what `nodes` make of x."""
    constants = {f"w{name}": random(HIDDEN, width, seed=ord(name)) / 6 for name, width in WIDTHS.items()}
    constants |= {f"b{name}": random(width, seed=ord(name)) for name, width in WIDTHS.items()}
    constants |= {"cos": random(9, turned // 2), "sin": random(9, turned // 2, seed=1)}
    text = f"""(float[1, T, {HIDDEN}] x, int32[1] last, int32 total, int64[1, T] at{inputs})
        => (float[1, T, ?] y{outputs}) {{
        {nodes}
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = {HEADS}, kv_num_heads = {KV_HEADS}>(
            {attended}, , , last, total)
    }}"""
    return parse(text, **{name: value for name, value in constants.items() if name in nodes})


def feeds(tokens=3):
    lengths = {"last": np.array([tokens - 1], np.int32), "total": np.array(tokens, np.int32)}
    return {"x": random(1, tokens, HIDDEN), "at": np.array([[7, 2, 4][:tokens]]), **lengths}


def explain(model, folder):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds())
    return command.succeeds("explain", folder / "model.onnx", "-i", folder / "inputs.npz", "--ir")


def test_queries_keys_and_values_share_one_product(tmp_path):
    model = layer(PRODUCTS + " K = Add(k, bk)  V = Add(v, bv)  Q = Add(q, bq)", "Q, K, V")
    check(model, feeds(), feeds(1))
    assert explain(model, tmp_path).count(" = Product(") == 1


def test_a_product_that_is_also_an_output_is_not_packed(tmp_path):
    model = layer(PRODUCTS, outputs=", float[1, T, ?] k")
    check(model, feeds())
    report = explain(model, tmp_path)
    assert report.count(" = Product(") == 3
    assert "one of them has a second reader" in report


def test_a_weight_that_a_run_replaces_is_not_packed():
    model = layer(PRODUCTS, inputs=f", float[{HIDDEN}, {WIDTHS['k']}] wk")
    check(model, feeds(), feeds() | {"wk": random(HIDDEN, WIDTHS["k"], seed=5) / 6})


@pytest.mark.parametrize(
    ("query", "key", "turned", "is_absorbed"),
    [
        ("", "", SIZE, True),
        ("<num_heads = 4, rotary_embedding_dim = 8>", "<num_heads = 2, rotary_embedding_dim = 8>", 8, True),
        # Each of attention's heads is two of the embedding's.
        ("", "", SIZE // 2, False),
        ("<interleaved = 1>", "", SIZE, False),
    ],
)
def test_attention_takes_in_rotary_embeddings_that_fit_it(tmp_path, query, key, turned, is_absorbed):
    rotate = "com.microsoft.RotaryEmbedding"
    nodes = f"{PRODUCTS}  Q = {rotate}{query}(q, at, cos, sin)  K = {rotate}{key}(k, at, cos, sin)"
    model = layer(nodes, "Q, K, v", turned=turned)
    check(model, feeds(), feeds(1))
    assert ("rotated by" in explain(model, tmp_path)) == is_absorbed


@pytest.mark.parametrize("domain", ["vonnx", ""])
@pytest.mark.parametrize("operator", ["LastRow", "SampleToken"])
def test_no_model_can_use_the_generators_operators(tmp_path, operator, domain):
    model = parse(f"(float[2, 3] x, bool on) => (float[1, 3] y) {{ y = {operator}(x, on) }}")
    model.graph.node[0].domain = domain
    model.opset_import.append(onnx.helper.make_opsetid("vonnx", 1))
    onnx.save(model, tmp_path / "model.onnx")
    assert f"vonnx has no operator {operator}" in command.call("explain", tmp_path / "model.onnx").stdout
