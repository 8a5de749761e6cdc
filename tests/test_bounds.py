"""Indices, lengths and sizes that are out of range fail the run by name, and spoil no later run."""

import dataclasses
import re

import numpy as np
import onnxruntime as ort
import pytest

from harness import assert_close, const, cpu_session, op_model, parse, random, vulkan_session

I32, I64 = np.int32, np.int64
MS = {"domain": "com.microsoft"}


@dataclasses.dataclass
class Varied:
    """An input that is `good` until its last element, or with `whole` each one, becomes one of `bad`."""

    good: np.ndarray
    bad: list
    whole: bool = False

    def spoiled(self):
        for value in self.bad:
            array = self.good.copy()
            array.reshape(-1)[0 if self.whole else -1 :] = value
            yield array


def index(good, lowest, highest, dtype=I64):
    """Some of the bad ones would be in range if they were cut to 32 bits."""
    limits = np.iinfo(dtype)
    bad = [lowest - 1, highest + 1, 2**31 - 1, -(2**31), 2**32 + 1, -(2**32) + 1, limits.max, limits.min]
    return Varied(np.array(good, dtype), [value for value in bad if limits.min <= value <= limits.max])


def sizes(good, bad=(2**31 + 2**39, 2**62, 2**63 - 1), dtype=I64):
    return Varied(np.array(good, dtype), list(bad), whole=True)


def recurrent(gates):
    return [random(3, 2, 4), random(1, gates * 4, 4), random(1, gates * 4, 4, seed=1), None, index([3, 2], 0, 3, I32)]


def embedding(ids, segments, positions):
    tables = [const(random(*shape, seed=1)) for shape in [(9, 8), (5, 8), (2, 8), (8,), (8,)]]
    return [ids, segments, *tables, None, positions]


def grouped(lengths, positions=None):
    """One token over a cache of eight rows, and angles for six."""
    past, angles = [random(2, 1, 8, 16, seed=at) for at in range(2)], [random(6, 8, seed=at) for at in range(2)]
    rotation = [] if positions is None else [*map(const, angles), positions]
    return [random(2, 1, 32), random(2, 1, 16), random(2, 1, 16, seed=1), *past, lengths, I32(8), *rotation]


ZEROS, IMAGE, ANGLES = np.zeros((1, 2), I32), random(2, 2, 4, 4), [random(6, 4), random(6, 4, seed=1)]
BOXES, GROUPED = np.float32([[0, 0, 2, 2], [1, 1, 3, 3]]), {"num_heads": 2, "kv_num_heads": 1, "outputs": 3, **MS}
HEADS = [random(2, 2, 5, 8, seed=at) for at in range(3)]

INDICES = [
    ("Gather", [random(4, 3), index([0, -1], -4, 3)], {}),
    ("Gather", [random(4, 3), index([[0], [2]], -3, 2, I32)], {"axis": 1}),
    ("Gather", [const(np.arange(4)), index(1, -4, 3)], {}),
    ("GatherElements", [random(4, 2), index([[0, 3]], -4, 3)], {}),
    ("GatherND", [random(4, 3), index([[0, 1], [3, 2]], -3, 2)], {}),
    ("GatherND", [random(2, 3, 2), index([[0], [2]], -3, 2)], {"batch_dims": 1}),
    ("Scatter", [random(4), index([0, 2], -4, 3), random(2)], {"opset": 10}),
    ("ScatterElements", [random(4, 2), index([[0, 3]], -4, 3, I32), random(1, 2)], {}),
    ("ScatterElements", [random(4), index([0, 0], -4, 3), random(2)], {"reduction": "max"}),
    ("ScatterND", [random(4, 3), index([[0, 1], [3, 2]], -3, 2), random(2)], {}),
    ("ScatterND", [random(4, 3), index([[1], [1]], -4, 3), random(2, 3)], {"reduction": "add"}),
    ("TensorScatter", [random(2, 4, 2), random(2, 2, 2), index([0, 2], 0, 2)], {"opset": 24}),
    ("MaxUnpool", [random(1, 1, 2), index([[[1, 2]]], -4, 3)], {"kernel_shape": [2], "strides": [2]}),
    ("ReverseSequence", [random(3, 2), index([1, 3], 0, 3)], {}),
    ("RoiAlign", [IMAGE, BOXES, index([0, 1], 0, 1)], {}),
    ("MaxRoiPool", [IMAGE, Varied(np.float32([[1, 1, 1, 1, 1]]), [-1, 2, 1e30], True)], {"pooled_shape": [1, 1]}),
    ("NegativeLogLikelihoodLoss", [random(2, 5), index([0, 4], -5, 4), random(5)], {}),
    ("SoftmaxCrossEntropyLoss", [random(2, 5), index([0, 4], -5, 4)], {}),
    ("RNN", recurrent(1), {"hidden_size": 4}),
    ("GRU", recurrent(3), {"hidden_size": 4}),
    ("LSTM", recurrent(4), {"hidden_size": 4}),
    ("RotaryEmbedding", [random(1, 2, 2, 8), *ANGLES, index([[0, 5]], 0, 5)], {"opset": 23}),
    ("RotaryEmbedding", [random(1, 2, 2, 8), index([[0, 5]], 0, 5), *ANGLES], MS),
    ("RotaryEmbedding", [random(1, 2, 2, 8), index([4], 0, 4), *ANGLES], MS),
    ("EmbedLayerNormalization", embedding(index([[0, 8]], 0, 8, I32), ZEROS, ZEROS), {"outputs": 2, **MS}),
    ("EmbedLayerNormalization", embedding(ZEROS, index([[0, 1]], 0, 1, I32), ZEROS), {"outputs": 2, **MS}),
    ("EmbedLayerNormalization", embedding(ZEROS, ZEROS, index([[0, 4]], 0, 4, I32)), {"outputs": 2, **MS}),
    ("Attention", [*HEADS, None, None, None, index([2, 5], 0, 5)], {"opset": 24}),
    ("GroupQueryAttention", grouped(index([3, 7], -1, 7, I32)), GROUPED),
    ("GroupQueryAttention", grouped(I32([3, 5]), index([[3], [5]], 0, 5)), {"do_rotary": 1, **GROUPED}),
]

SIZES = [
    ("Expand", [random(1), sizes([2, 3])], {}),
    ("ConstantOfShape", [sizes([2, 3], [2**32, 2**62, -1])], {}),
    ("Tile", [random(4, 4), sizes([2, 3], [2**30, 2**62, -1])], {}),
    ("Reshape", [random(0, 4), sizes([2, 0, 2], [2**32, 2**62])], {"allowzero": 1}),
    ("Range", [I64(-2), sizes(5), I64(1)], {}),
    ("Range", [np.float32(0), sizes(5, [1e30, np.inf], np.float32), np.float32(1)], {}),
    ("Pad", [random(2, 2), sizes([1, 1, 1, 1], [2**31, 2**62, 2**63 - 1, -(2**63)])], {}),
    ("Pad", [random(3, 3), sizes([1, 1, 1, 1], [2**31, 2**62, 2**63 - 1])], {"mode": "edge"}),
    ("OneHot", [I64([1, 2]), sizes(4), random(2)], {}),
    ("Resize", [random(2, 2), None, None, sizes([3, 4], [2**32, 2**62, 2**63 - 1, -1])], {}),
    ("Resize", [random(2, 2), None, sizes([2, 2], [1e10, 1e30, np.inf, np.nan], np.float32)], {"mode": "linear"}),
    ("CenterCropPad", [random(2, 2), sizes([3, 4], [2**32, 2**63 - 1, -1])], {}),
    ("Col2Im", [random(1, 4, 4), sizes([3, 3]), I64([2, 2])], {}),
    ("Col2Im", [random(1, 4, 4), I64([3, 3]), sizes([2, 2])], {}),
    ("AffineGrid", [random(2, 2, 3), Varied(I64([2, 1, 3, 4]), [2**40, 2**63 - 1, -1])], {}),
    ("MaxUnpool", [random(1, 1, 2), I64([[[1, 2]]]), sizes([1, 1, 4])], {"kernel_shape": [2], "strides": [2]}),
    ("Split", [random(4), sizes([2, 2], [2**62, 2**63 - 1, -(2**63) + 2])], {"outputs": 2}),
    ("TopK", [random(4), sizes([2])], {"outputs": 2}),
    ("DFT", [random(2, 4, 1), sizes(4)], {}),
    ("STFT", [random(1, 8, 1), I64(2), None, sizes(4)], {}),
    ("HannWindow", [sizes(4, [2**62, 2**63 - 1, -1])], {}),
    ("MelWeightMatrix", [sizes(4), I64(16), I64(8000), np.float32(0), np.float32(4000)], {}),
    ("MelWeightMatrix", [I64(4), sizes(16), I64(8000), np.float32(0), np.float32(4000)], {}),
]


def attribute_cases(size):
    pair, window = [size] * 2, {"kernel_shape": [2, 2]}
    filters = const(random(2, 2, 2, 2))
    return [
        ("Conv", [IMAGE, filters], {"pads": pair * 2}),
        ("Conv", [IMAGE, filters], {"dilations": pair}),
        ("ConvTranspose", [IMAGE, filters], {"strides": pair}),
        ("ConvTranspose", [IMAGE, filters], {"dilations": pair}),
        ("ConvTranspose", [IMAGE, filters], {"output_shape": pair}),
        ("MaxPool", [IMAGE], {"kernel_shape": pair, "pads": [size - 1] * 4}),
        ("AveragePool", [IMAGE], {"dilations": pair, **window}),
        ("MaxUnpool", [IMAGE, np.zeros(IMAGE.shape, I64)], {"strides": pair, **window}),
        ("DepthToSpace", [IMAGE], {"blocksize": size}),
        ("SpaceToDepth", [IMAGE], {"blocksize": size}),
        ("RoiAlign", [IMAGE, BOXES, I64([0, 1])], {"output_height": size, "output_width": size}),
        ("RoiAlign", [IMAGE, BOXES, I64([0, 1])], {"sampling_ratio": size}),
        ("MaxRoiPool", [IMAGE, np.ones((1, 5), np.float32)], {"pooled_shape": pair}),
        ("RandomUniform", [], {"shape": pair}),
        ("Multinomial", [random(512, 3)], {"sample_size": size}),
        ("GroupNorm", [random(1, 2, 2, 4), random(4), random(4)], {"groups": size, "activation": 0, **MS}),
        ("LSTM", recurrent(4)[:3], {"hidden_size": size}),
        ("MultiHeadAttention", [random(1, 2, 8)] * 3, {"num_heads": size, **MS}),
        ("GroupQueryAttention", grouped(I32([3, 7])), {**GROUPED, "num_heads": size, "kv_num_heads": size}),
    ]


def by_operator(cases):
    return pytest.mark.parametrize(("op_type", "inputs", "node"), cases, ids=[case[0] for case in cases])


def untouched(model):
    """ONNX Runtime would fold some of these nodes, and replace those that are functions."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return vulkan_session(model, session_options=options)


def assert_refused(session, op_type, feeds):
    with pytest.raises(Exception, match=r"Non-zero status") as caught:
        session.run(None, feeds)
    message = str(caught.value)
    # A later run may learn that a result is too large only when there is no memory for it.
    assert re.search(f"{op_type} node|no room|too large to allocate", message), (message, feeds)
    assert "internally" not in message, (message, feeds)


@by_operator(INDICES + SIZES)
def test_a_bad_value_fails_a_first_run_or_a_later_one_and_no_other(op_type, inputs, node):
    [(position, varied)] = [(at, each) for at, each in enumerate(inputs) if isinstance(each, Varied)]
    model, feeds = op_model(op_type, [varied.good if each is varied else each for each in inputs], **node)
    spoiled = [{**feeds, f"x{position}": array} for array in varied.spoiled()]
    session = untouched(model)
    for bad in spoiled:
        assert_refused(session, op_type, bad)
    before = session.run(None, feeds)[0]
    for bad in spoiled:
        assert_refused(session, op_type, bad)
    assert_close(session.run(None, feeds)[0], before, 0)


@by_operator([case for case in INDICES if "Gather" in case[0] or "Scatter" in case[0]])
def test_a_bad_index_that_is_a_constant(op_type, inputs, node):
    [varied] = [each for each in inputs if isinstance(each, Varied)]
    for array in list(varied.spoiled())[:2]:
        model, feeds = op_model(op_type, [const(array) if each is varied else each for each in inputs], **node)
        assert_refused(untouched(model), op_type, feeds)


@by_operator(attribute_cases(2**32) + attribute_cases(2**62))
def test_an_attribute_whose_products_overflow(op_type, inputs, node):
    """The node may be refused when the model is loaded, or when it runs."""
    model, feeds = op_model(op_type, inputs, **node)
    # Given a shape, ONNX Runtime 1.30's own inference divides it by a product that has wrapped to 0.
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    with pytest.raises(Exception, match=rf"{op_type}|assigned to the default CPU|too large to allocate") as caught:
        untouched(model).run(None, feeds)
    assert "internally" not in str(caught.value)


@pytest.mark.parametrize(
    "rest",
    [
        "y = ReduceSum<keepdims = 0>(wide)",
        "ranked = Softmax(wide)  y = ReduceMax<keepdims = 0>(ranked)",
        "sums = CumSum(wide, zero)  y = ReduceMax<keepdims = 0>(sums)",
        "square = MatMul(wide, wide)  y = ReduceMax<keepdims = 0>(square)",
        "flat = Reshape(wide, all)  sizes = Shape(flat)  count = Gather(sizes, last)  y = Cast<to = 1>(count)",
        "count = Size(wide)  y = Cast<to = 1>(count)",
    ],
    ids=["reduce", "rows", "routine", "product", "flatten", "size"],
)
def test_a_size_that_overflows_only_within_a_later_run(rest):
    """2^32 squared wraps to 0, and the next square to a size that a device could hold."""
    text = f"(float[1] x, int64[2] shape) => (float y) {{ wide = Expand(x, shape)  {rest} }}"
    model = parse(text, zero=I64(0), all=I64([-1]), last=I64(-1))
    session, good = untouched(model), {"x": random(1), "shape": I64([3, 3])}
    for size in 2**32, 2**32 + 1, 2**63 - 1:
        assert_close(session.run(None, good)[0], cpu_session(model).run(None, good)[0])
        with pytest.raises(Exception, match="too large"):
            session.run(None, {**good, "shape": I64([size, size])})


EXTREMES = [2**31, 2**32 + 1, 2**63 - 1, -(2**32) + 1, -(2**63) + 1]


def test_a_quantised_table_gives_zeros_for_an_index_out_of_range():
    """ONNX Runtime 1.32 specifies that. Its CPU provider is no reference here, as that of 1.30 fails."""
    indices = I64([1, 4, -5, *EXTREMES])
    inputs = [const(random(4, 16, dtype=np.uint8)), indices, const(random(4, 1))]
    model, feeds = op_model("GatherBlockQuantized", inputs, block_size=32, **MS)
    [rows] = untouched(model).run(None, feeds)
    assert_close(rows[0], cpu_session(model).run(None, {"x1": np.ones_like(indices)})[0][0])
    assert not rows[1:].any()


@by_operator(
    [
        ("OneHot", [Varied(I64([1, 2]), [4, -5, *EXTREMES]), I64(4), random(2)], {}),
        ("Slice", [random(5), Varied(I64([1]), EXTREMES), I64([4])], {}),
        ("Slice", [random(5), I64([3]), Varied(I64([1]), EXTREMES[:2] + EXTREMES[3:]), I64([0]), I64([-1])], {}),
        ("Slice", [random(5), I64([1]), I64([4]), I64([0]), Varied(I64([1]), EXTREMES)], {}),
        ("Trilu", [random(3, 3), Varied(np.array(1), [9, 2**32 + 1, -(2**32) + 1])], {}),
        ("GridSample", [IMAGE, Varied(np.zeros((2, 1, 1, 2), np.float32), [5, -1e6, 1e6])], {}),
    ]
)
def test_where_the_operator_gives_a_meaning_to_an_index_out_of_range(op_type, inputs, node):
    [(position, varied)] = [(at, each) for at, each in enumerate(inputs) if isinstance(each, Varied)]
    model, feeds = op_model(op_type, [varied.good if each is varied else each for each in inputs], **node)
    session, reference = untouched(model), cpu_session(model)
    for array in varied.good, *varied.spoiled():
        feeds[f"x{position}"] = array
        assert_close(session.run(None, feeds)[0], reference.run(None, feeds)[0], name=str(array))
