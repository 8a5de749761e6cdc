"""Scans, sorting, scattering and selection, at sizes on both sides of each kernel's tiles."""

import numpy as np
import onnxruntime as ort
import pytest

from harness import assert_close, check, check_op, const, op_model, parse, random, vulkan_session
from plugin_support import counting

I64 = np.int64


def run_op(op_type, inputs, **node):
    model, feeds = op_model(op_type, inputs, **node)
    return vulkan_session(model).run(None, feeds)


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 1), (1, 0)])
def test_cumsum_is_exact_at_any_size(exclusive, reverse):
    node = f"y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, axis)"
    model = parse(f"(int64[A, B, C] x) => (int64[A, B, C] y) {{ {node} }}", axis=I64(-2))
    shapes = [(2, 5, 3), (3, 1, 1), (2, 0, 3), (1, 65, 2), (3, 2049, 1), (2, 9001, 3), (1, 600_001, 1), (2, 70, 2050)]
    check(model, *({"x": random(*shape, dtype=I64, low=-(2**40), high=2**40)} for shape in shapes))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.uint32])
def test_scans_of_each_type(dtype):
    x = random(2, 5000, dtype=dtype, low=0, high=3)
    expected = np.cumsum(x, 1, np.float64).astype(dtype)
    assert_close(run_op("CumSum", [x, np.int32(1)])[0], expected)
    x = random(300, 2, dtype=dtype, low=1, high=1.02 if expected.dtype.kind == "f" else 4)
    expected = np.cumprod(x, 0, np.float64 if expected.dtype.kind == "f" else dtype).astype(dtype)
    assert_close(run_op("CumProd", [x, const(0, I64)], opset=26)[0], expected)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable_at_any_size(largest):
    node = f"values, indices = TopK<largest = {largest}>(x, k)"
    model = parse(f"(float[A, B] x, int64[1] k) => (float[A, K] values, int64[A, K] indices) {{ {node} }}")
    cases = [
        (3, 7, 2),
        (700, 3, 3),
        (2, 1, 1),
        (2, 9, 0),
        (2, 1024, 1024),
        (3, 1025, 40),
        (2, 5000, 3000),
        (1, 151_936, 50),
    ]
    check(model, *({"x": np.round(random(a, b) * 20), "k": np.array([k])} for a, b, k in cases))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.uint32, np.int64, np.uint64])
def test_top_k_orders_the_whole_range_of_each_type(dtype):
    limits = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
    x = np.concatenate([random(1500, 2, dtype=dtype), np.array([[limits.min, limits.max]] * 2, dtype)])
    x = np.concatenate([x, x[::-1, ::-1]])
    values, indices = run_op("TopK", [x, const([len(x)])], outputs=2, axis=0, largest=0)
    np.testing.assert_array_equal(indices, np.argsort(x, 0, stable=True))
    np.testing.assert_array_equal(values, np.sort(x, 0))


def test_top_k_takes_nan_as_greatest_and_both_zeros_as_equal():
    x = np.array([-0.0, np.inf, -np.nan, 0.0, -np.inf, 1e-42, -0.0], np.float32)
    assert run_op("TopK", [x, const([7])], outputs=2)[1].tolist() == [2, 1, 5, 0, 3, 6, 4]


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatter_applies_duplicates_in_order(reduction):
    node = f'y = ScatterND<reduction = "{reduction}">(x, at, new)'
    session = vulkan_session(
        parse(f"(float[A, B, C] x, int64[N, 2] at, float[N, C] new) => (float[A, B, C] y) {{ {node} }}")
    )
    combine = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for shape, count in [((4, 5, 3), 50), ((4, 5, 1), 0), ((9, 40, 1), 3000), ((300, 4, 33), 1)]:
        x, new = random(*shape), random(count, shape[2], low=0.5, high=1.5)
        at = np.stack([random(count, dtype=I64, low=-size, high=size, seed=size) for size in shape[:2]], 1)
        expected = x.copy()
        for (row, column), update in zip(at, new, strict=True):
            expected[row, column] = combine[reduction](expected[row, column], update)
        np.testing.assert_array_equal(session.run(None, {"x": x, "at": at, "new": new})[0], expected)


def test_scatter_sums_very_long_runs():
    at, new = (random(200_000, dtype=I64, low=0, high=50) // 24) * 2, random(200_000, dtype=I64)
    check_op("ScatterElements", [random(6, dtype=I64), at, new], reduction="add")


@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [(np.float16, "none"), (np.bool_, "none"), (np.int8, "add"), (np.uint32, "max"), (np.float64, "mul")],
)
def test_scatter_elements(dtype, reduction):
    at = random(3, 9, 2, dtype=np.int32, low=-6, high=6)
    inputs = [random(4, 6, 5, dtype=dtype), at, random(3, 9, 2, dtype=dtype)]
    check_op("ScatterElements", inputs, axis=1, reduction=reduction)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 4, 2]), ("circular", [6, 19, 0])])
def test_tensor_scatter(mode, starts):
    cache, update = random(3, 2, 7, 5), random(3, 2, 3, 5)
    expected = cache.copy()
    for batch, start in enumerate(starts):
        expected[batch][:, (start + np.arange(3)) % 7] = update[batch]
    assert_close(run_op("TensorScatter", [cache, update, np.array(starts)], mode=mode, opset=24)[0], expected)


def test_sizes_follow_the_data_from_run_to_run():
    model = parse(
        """(float[A, B] x) => (int64[2, N] where, float[N] kept, float[A, B] doubled) {
            positive = Greater(x, zero)  where = NonZero(positive)  flat = Reshape(positive, line)
            kept = Compress(x, flat)  at = Transpose(where)  twice = Add(kept, kept)  doubled = ScatterND(x, at, twice)
        }""",
        zero=np.float32(0),
        line=[-1],
    )
    inputs = [random(3, 4), -random(3, 4), -abs(random(3, 4)), abs(random(3, 4)), random(1, 1), random(301, 257)]
    check(model, *({"x": x} for x in inputs))


def test_flags_are_counted_once_however_many_nodes_read_them():
    model = parse(
        """(float[N] x) => (int64[1, A] first, float[B] others, float[A] kept, int64[1, A] again) {
            up = Greater(x, zero)  first = NonZero(up)  down = Not(up)  others = Compress(x, down)
            kept = Compress(x, up)  size = Shape(x)  same = Expand(up, size)  again = NonZero(same) }""",
        zero=np.float32(0),
    )
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with counting() as rise:
        session = check(model, {"x": random(12)}, session_options=options)
    assert rise["traces"] == 3
    for x in [random(12, seed=1), -abs(random(12)), abs(random(5))]:
        _, _, kept, again = session.run(None, {"x": x})
        assert (kept.tolist(), again.tolist()) == (x[x > 0].tolist(), [np.flatnonzero(x > 0).tolist()])


def test_non_zero_of_special_values_and_shapes():
    for x in [np.array([np.nan, -0.0, 0, 2], np.float32), np.zeros((2, 0, 3), np.float32), np.array([[0, 2**32]])]:
        np.testing.assert_array_equal(run_op("NonZero", [x])[0], np.array(np.nonzero(x)), strict=True)
    check_op("Compress", [random(3, 5, 2), np.array([True, False, True])], axis=-2)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis"), [((50, 61), {}), ((1,), {}), ((200, 5), {"axis": 0}), ((2, 90, 3), {"axis": -2})]
)
def test_unique(shape, axis, is_sorted):
    x = random(*shape, dtype=I64, low=-1, high=1 if axis else 400).astype(np.float32)
    check_op("Unique", [x], outputs=4, sorted=is_sorted, **axis)


@pytest.mark.parametrize("centres", [0, 1])
def test_suppression(centres):
    model = parse(f"""(float[B, N, 4] boxes, float[B, C, N] scores, int64[1] most, float[1] iou, float[1] least)
        => (int64[K, 3] kept) {{
        kept = NonMaxSuppression<center_point_box = {centres}>(boxes, scores, most, iou, least)
    }}""")

    def feed(batch, classes, count, most, iou, least):
        corner, sides = random(batch, count, 2, low=0, high=50), random(batch, count, 2, low=1, high=9, seed=1)
        boxes = np.concatenate([corner, sides if centres else corner + sides * np.float32([1, -1])], 2)
        scores = np.round(random(batch, classes, count, low=0, high=1), 2)
        return {
            "boxes": boxes,
            "scores": scores,
            "most": np.array([most]),
            "iou": np.float32([iou]),
            "least": np.float32([least]),
        }

    cases = [
        (2, 3, 40, 5, 0.1, 0.3),
        (1, 2, 1500, 2**63 - 1, 0.3, -1),
        (2, 2, 900, 300, 0.5, 0.2),
        (1, 1, 256, 9, 0, 2),
    ]
    check(model, *(feed(*case) for case in [*cases, (1, 1, 9, 0, 0.5, 0)]))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 1), np.float32), ((5, 70, 3, 3), np.float64), ((2, 37, 37), np.float64)]
)
def test_determinant(shape, dtype):
    x = random(*shape, dtype=dtype)
    assert_close(run_op("Det", [x])[0], np.asarray(np.linalg.det(x)), 1e-10)


def test_determinant_of_singular_and_permuted_matrices():
    x = np.array([[[0, 1, 2], [0, 3, 4], [0, 5, 7]], [[0, 0, 2], [0, 3, 0], [4, 0, 0]]], np.float16)
    assert run_op("Det", [x])[0].tolist() == [0, -24]


@pytest.mark.parametrize(
    ("op_type", "inputs", "node", "message"),
    [
        ("ScatterND", [random(4, 2), np.array([[2**32 + 1]]), random(1, 2)], {}, "out of range"),
        ("ScatterElements", [random(4), np.array([-5]), random(1)], {"reduction": "add"}, "out of range"),
        ("ScatterElements", [random(4, 2), np.zeros((1, 3), I64), random(1, 3)], {}, "do not fit"),
        ("TensorScatter", [random(1, 4, 2), random(1, 2, 2), np.array([3])], {"opset": 24}, "outside the cache"),
        ("TopK", [random(4), np.array([5])], {"outputs": 2}, "5 elements cannot be taken"),
        ("TopK", [random(4), np.array([-1])], {"outputs": 2}, "-1 elements cannot be taken"),
        ("CumSum", [random(4), I64(1)], {}, "axis 1 is out of range"),
        ("NonMaxSuppression", [random(1, 3, 4), random(1, 1, 4)], {}, "do not fit"),
        ("NonMaxSuppression", [random(1, 3, 4), random(1, 1, 3), I64([2]), np.float32([2])], {}, "iou_threshold"),
    ],
)
def test_bad_input_is_an_error(op_type, inputs, node, message):
    with pytest.raises(Exception, match=f"{op_type} node.*{message}"):
        run_op(op_type, inputs, **node)
