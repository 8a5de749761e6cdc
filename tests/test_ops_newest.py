"""What opset 29 adds, which ONNX Runtime does not load, at larger sizes than ONNX's node tests have."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import alone
from harness import assert_close, const, op_model, random


def run(op_type, inputs, **attributes):
    """vonnx's result, and that of ONNX's reference."""
    model, feed = op_model(op_type, inputs, opset=29, **attributes)
    return alone.Session(model).run(feed)[0], ReferenceEvaluator(model).run(None, feed)[0]


@pytest.mark.parametrize("name", ["Log1p", "Expm1"])
def test_small_arguments_keep_their_digits(name):
    x = np.float32(random(500) * 10.0 ** random(500, low=-30, high=-1))
    np.testing.assert_allclose(*run(name, [x]), rtol=1e-6)


def test_geglu():
    assert_close(*run("GeGLU", [random(9, 33), random(9, 33, seed=1)], approximate="tanh"))


@pytest.mark.parametrize(("shape", "axis"), [((3, 1000), 1), ((37, 5, 2), 0)])
def test_a_running_log_sum_spans_any_range(shape, axis):
    x = np.cumsum(random(*shape, low=-3, high=4), axis)
    assert_close(run("LogCumSumExp", [x], axis=axis)[0], np.float32(np.logaddexp.accumulate(np.float64(x), axis)))


@pytest.mark.parametrize(("tokens", "turned"), [(1, 1), (3, 0), (70, 1)])
def test_grouped_products(tokens, turned):
    weights = const(random(5, 24, 40) if turned else random(5, 40, 24))
    indices = random(tokens, 2, dtype=np.int64, low=0, high=5)
    assert_close(*run("GroupedMatMul", [random(tokens, 40), weights, indices, const(random(5, 24))], transB=turned))


@pytest.mark.parametrize("index", [-1, 5, 1 << 40])
def test_a_group_that_does_not_exist_is_an_error(index):
    with pytest.raises(RuntimeError, match="GroupedMatMul node: a group index is out of range"):
        run("GroupedMatMul", [random(1, 8), random(5, 8, 8), np.array([[index]])])


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize("codes", [{"bits": 7}, {"radix": 3, "group_size": 39}, {"radix": 255, "group_size": 2}])
def test_packed_codes_come_back(codes, word):
    x = random(3, 101, 2, dtype=np.uint8, low=0, high=codes.get("radix", 128))
    packed, expected = run("Pack", [x], axis=1, output_type=word, **codes)
    assert_close(packed, expected)
    assert_close(run("Unpack", [packed, np.array(101)], axis=1, **codes)[0], x)
    with pytest.raises(RuntimeError, match="300 codes do not take"):
        run("Unpack", [packed, np.array(300)], axis=1, **codes)


@pytest.mark.parametrize("bits", [3, 5])
def test_codes_that_straddle_bytes_keep_every_bit(bits):
    """Each bit's place is divided by the width, as an int64, inside an unrolled sum."""
    assert_close(*run("Pack", [np.arange(8, dtype=np.uint8) * 29 % 2**bits], bits=bits))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_a_mean_of_integers_rounds_down_and_never_overflows(dtype):
    info, indices = np.iinfo(dtype), random(40, dtype=np.int64, low=0, high=6)
    x, updates = (random(count, dtype=dtype, low=info.min, high=info.max) for count in (7, 40))
    groups = [[int(x[place]), *map(int, updates[indices == place])] for place in range(7)]
    model, feed = op_model("ScatterElements", [x, indices, updates], opset=29, reduction="mean")
    assert alone.Session(model).run(feed)[0].tolist() == [sum(group) // len(group) for group in groups]
