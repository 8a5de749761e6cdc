"""The norms, activations and products that ONNX Runtime's optimisers fuse, against the CPU provider."""

import numpy as np
import pytest

from harness import check_op, const, op_model, random, run_op, vulkan_session

MS = {"domain": "com.microsoft"}


def vectors(count, size=77, dtype=np.float32):
    return [const(random(size, dtype=dtype, seed=seed)) for seed in range(count)]


def ids(high, seed=0):
    return random(2, 9, dtype=np.int32, low=0, high=high, seed=seed)


def embeddings(words, segments):
    tables = [const(random(rows, 77)) for rows in (50, 12, 2)]
    return [words, segments, *tables[:2], None if segments is None else tables[2], *vectors(2)]


X = random(2, 9, 77)
MASK = np.int32(np.arange(9) < [[9], [4]])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, *vectors(1)], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, *vectors(1)], {}),
        ("QuickGelu", [X], {"alpha": 1.3}),
        ("FusedMatMul", [X, const(random(5, 77))], {"transB": 1, "alpha": 0.3}),
        ("FusedMatMul", [random(7, 2, 3, 5), random(7, 2, 3, 4)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("FusedGemm", [X[0], const(random(77, 5)), random(5)], {"activation": "Relu", "beta": 2.0}),
        ("FusedGemm", [X[0], random(77, 5)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        ("SkipLayerNormalization", [X, random(9, 77), *vectors(3)], {"epsilon": 0.1, "outputs": 4}),
        ("SkipLayerNormalization", [X, random(1, 9, 77), *vectors(1)], {}),
        ("SkipSimplifiedLayerNormalization", [X, X[::-1].copy(), *vectors(2)], {"outputs": 4}),
        ("EmbedLayerNormalization", [*embeddings(ids(50), ids(2)), MASK], {"outputs": 3}),
        ("EmbedLayerNormalization", [*embeddings(ids(50), None), None, ids(12)[:1]], {"outputs": 2}),
    ],
)
def test_fused_operators(op_type, inputs, attributes):
    check_op(op_type, inputs, **attributes, **MS)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1), (np.float16, 500)])
def test_simplified_norms_keep_large_squares(dtype, size):
    x = (X * size).astype(dtype)
    check_op("SimplifiedLayerNormalization", [x, *vectors(1, dtype=dtype)], outputs=2)
    check_op("SkipSimplifiedLayerNormalization", [x, x, *vectors(1, dtype=dtype)], **MS)


def test_the_mean_of_a_row_with_an_infinity_is_infinite():
    x = np.float32([[1, np.inf, 3], [1, 2, 3], [-np.inf, 2, 3]])
    mean = run_op("LayerNormalization", [x, *vectors(1, 3)], outputs=3)[1]
    np.testing.assert_allclose(mean, [[np.inf], [2], [-np.inf]], 1e-6)


def test_a_token_outside_the_vocabulary_is_named():
    model, feeds = op_model("EmbedLayerNormalization", embeddings(ids(50) + 25, None), outputs=2, **MS)
    with pytest.raises(Exception, match="an input id is out of range"):
        vulkan_session(model).run(None, feeds)
