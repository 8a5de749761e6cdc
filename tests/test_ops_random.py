"""Random operators. Every test of a distribution has a seed, so none fails by chance."""

import math

import numpy as np
import pytest
from onnx import TensorProto

from harness import op_model, parse, vulkan_session

COUNT = 200_000


def draw(op, inputs=(), **attributes):
    model, feeds = op_model(op, inputs, seed=1.0, **attributes)
    return vulkan_session(model).run(None, feeds)[0]


def assert_independent_and_uniform(values):
    values = values.astype(np.float64).ravel()
    # Kolmogorov and Smirnov's bound at one in a thousand.
    assert np.abs(np.sort(values) - np.arange(values.size) / values.size).max() < 1.95 / math.sqrt(values.size)
    for lag in [1, 2, 4, 256]:
        assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 4 / math.sqrt(values.size)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform(dtype):
    values = draw("RandomUniformLike", [np.zeros((COUNT // 5, 5), dtype)], low=-2.0, high=2.0)
    assert values.dtype == dtype
    assert -2 <= values.min() < values.max() < 2
    assert_independent_and_uniform(values.astype(np.float64) / 4 + 0.5)


def test_normal():
    values = draw("RandomNormal", shape=[COUNT], mean=3.0, scale=0.5)
    assert_independent_and_uniform(np.vectorize(math.erf)((values - 3) / 0.5 / math.sqrt(2)) / 2 + 0.5)


def test_bernoulli():
    chances = np.float32([0, 0.1, 0.7, 1])
    values = draw("Bernoulli", [np.tile(chances, (COUNT // 4, 1))], dtype=TensorProto.BOOL)
    np.testing.assert_allclose(values.mean(0), chances, rtol=0.05)


def test_multinomial():
    logits = np.float32([[1, -np.inf, 0, 2], [-np.inf, 500, 500, -np.inf]])
    values = draw("Multinomial", [logits], sample_size=COUNT // 4)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    shares = [np.bincount(row, minlength=4) / row.size for row in values]
    np.testing.assert_allclose(shares, odds / odds.sum(1, keepdims=True), rtol=0.05)
    with pytest.raises(Exception, match="no finite maximum"):
        draw("Multinomial", [np.float32([[np.nan, 0]])])


@pytest.mark.parametrize("seed", ["", "<seed = 5.0>"])
def test_runs_and_nodes_differ_and_a_seed_repeats_a_session(seed):
    text = (
        f"(float[N] x) => (float[N] a, float[N] b) {{ a = RandomNormalLike{seed}(x)  b = RandomNormalLike{seed}(x) }}"
    )
    sessions = [vulkan_session(parse(text)) for _ in range(2)]
    first, second = (np.array([each.run(None, {"x": np.zeros(8, np.float32)}) for _ in range(3)]) for each in sessions)
    assert len(np.unique(first.reshape(-1, 8), axis=0)) == 6
    assert np.array_equal(first, second) == bool(seed)


def test_noise_inside_a_product_kernel():
    model = parse(
        """(float[64, 8] x) => (float[64, 64] y) {
            t = MatMul(x, w)  r = RandomUniformLike<seed = 2.0>(t)  y = Add(t, r) }""",
        w=np.ones((8, 64), np.float32),
    )
    assert_independent_and_uniform(vulkan_session(model).run(None, {"x": np.ones((64, 8), np.float32)})[0] - 8)


def test_a_draw_is_the_same_for_all_its_readers():
    model = parse(
        """(float[N] x, float[1] size) => (float[N] early, float[M] late) {
            r = RandomUniformLike(x)  early = Neg(r)
            grown = Exp(size)  shape = Cast<to = 7>(grown)  late = Reshape(r, shape) }"""
    )
    early, late = vulkan_session(model).run(None, {"x": np.zeros(7, np.float32), "size": np.float32([2])})
    np.testing.assert_array_equal(-early, late)
