"""Padding, indexing and rearranging, against the CPU provider at sizes that node tests lack."""

import numpy as np
import pytest

from harness import check, check_op, const, op_model, parse, random, vulkan_session

MODES = ["constant", "edge", "reflect", "wrap"]


@pytest.mark.parametrize("mode", MODES)
def test_pad_with_changing_sizes_and_amounts(mode):
    model = parse(f'(float[A, B] x, int64[4] pads) => (float[C, D] y) {{ y = Pad<mode = "{mode}">(x, pads) }}')
    runs = [((5, 67), [1, 30, 4, 2]), ((7, 9), [0, 3, 2, 0]), ((6, 11), [-1, 2, 3, -4]), ((4, 4), [0, 0, 0, 0])]
    check(model, *({"x": random(*shape), "pads": np.array(pads)} for shape, pads in runs))


@pytest.mark.parametrize("mode", MODES)
def test_pad_by_more_than_the_axis(mode):
    x = random(1, 3, dtype=np.int64, low=2**40, high=2**60)
    model, feeds = op_model("Pad", [x, const([2, 8, 1, 7])], mode=mode)
    np.testing.assert_array_equal(vulkan_session(model).run(None, feeds)[0], np.pad(x, [(2, 1), (8, 7)], mode))


def test_center_crop_pad_with_changing_sizes():
    model = parse("(float[H, W, 3] x) => (y) { y = CenterCropPad<axes = [0, 1]>(x, size) }", size=[10, 7])
    check(model, *({"x": random(*size, 3)} for size in [(13, 4), (7, 12), (10, 7), (5, 2)]))


def test_trilu_with_a_changing_diagonal():
    model = parse("(float[2, R, C] x, int64 k) => (y) { y = Trilu<upper = 0>(x, k) }")
    check(model, *({"x": random(2, 33, 19), "k": np.array(k)} for k in (0, -5, 7, 2**40)))


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("DepthToSpace", [random(2, 18, 5, 7)], {"blocksize": 3}),
        ("DepthToSpace", [random(2, 18, 5, 7)], {"blocksize": 3, "mode": "CRD"}),
        ("EyeLike", [random(5, 67)], {"k": 3, "dtype": 7}),
        ("GatherND", [random(3, 7, 5, 9), random(3, 4, 6, 2, dtype=np.int64, low=-5, high=5)], {"batch_dims": 1}),
        ("GatherND", [random(7, 5), random(0, 1, dtype=np.int64)], {}),
        ("OneHot", [random(3, 41, dtype=np.int64, low=-9, high=9), const(7), const([-1, 2], np.float32)], {"axis": 1}),
        ("Pad", [random(2, 0), const([0, 1, 1, 2]), np.float32(3)], {}),
        ("Pad", [random(3, 5, dtype=np.float16)], {"pads": [1, 0, 0, 2], "value": 1.5, "opset": 10}),
        ("ReverseSequence", [random(37, 4, 5), np.array([37, 1, 20, 2])], {}),
        ("SpaceToDepth", [random(2, 3, 6, 15)], {"blocksize": 3}),
    ],
)
def test_one_node(name, inputs, attributes):
    check_op(name, inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("GatherND", [random(3, 4), np.array([[1, 4]])], {}, "out of range for an axis of size 4"),
        ("OneHot", [np.array([1]), np.array(-2), random(2)], {}, "negative size"),
        ("Pad", [random(3), np.array([1, 2, 3])], {}, "3 pads for 1 axes"),
        ("Pad", [random(3), np.array([-2, -2])], {}, "negative size"),
        ("Pad", [random(3), np.array([2**62, -(2**62)])], {}, "too large"),
        ("Pad", [random(0), np.array([1, 1])], {"mode": "edge"}, "no elements to pad with"),
        ("ReverseSequence", [random(3, 2), np.array([1, 4])], {}, "length is out of range"),
    ],
)
def test_bad_input_is_named(name, inputs, attributes, message):
    model, feeds = op_model(name, inputs, **attributes)
    with pytest.raises(Exception, match=f"{name} node.*{message}"):
        vulkan_session(model).run(None, feeds)


def test_a_float_range_counts_its_steps_exactly():
    model = parse("(float limit, float delta) => (y) { y = Range(zero, limit, delta) }", zero=np.float32(0))
    steps = [(0.3, 0.1), (1, 0.1), (2.1, 0.7), (0.9, 0.3), (-1, 0.5)]
    check(model, *({"limit": np.array(a, np.float32), "delta": np.array(b, np.float32)} for a, b in steps))


@pytest.mark.parametrize(("mode", "shortest"), [("TF", 1), ("IDF", 2), ("TFIDF", 1)])
def test_ngrams_are_counted_in_rows_of_any_length(mode, shortest):
    grams = [np.unique(random(30, n, dtype=np.int64, low=-2, high=5), axis=0) for n in (1, 2, 3)]
    total = sum(map(len, grams))
    model, _ = op_model(
        "TfIdfVectorizer",
        [np.zeros((1, 1), np.int64)],
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=np.concatenate([part.ravel() for part in grams]).tolist(),
        ngram_counts=[0, grams[0].size, grams[0].size + grams[1].size],
        ngram_indexes=np.argsort(random(total)).tolist(),
        weights=random(total, low=1, high=2).tolist(),
    )
    model.graph.input[0].type.tensor_type.ClearField("shape")
    check(model, *({"x0": random(*shape, dtype=np.int64, low=-3, high=6)} for shape in [(3, 301), (2,), (2, 0)]))
