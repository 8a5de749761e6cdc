"""Sizes beyond 32-bit indices, one dispatch dimension and one workgroup's row."""

import numpy as np
import pytest

from harness import assert_close, ints, parse, random, vulkan_session

SIDE = 2**17


@pytest.mark.parametrize("width", [8, 7, 600])
def test_positions_beyond_32_bits(width):
    """The corner of a table of 2^34 elements, which is never stored, through each kind of generated code."""
    model = parse(
        """(float[A, 1] a, float[1, B] b, float[3, 3] p, float[3, W] q, int64[2] starts, int64[N] picks)
            => (float[3, W] corner, float[3, W] shares, float[3, W] product, float[N] picked) {
            table = Add(a, b)
            corner = Slice(table, starts, ends)
            other = Sub(a, b)  scores = Slice(other, starts, ends)  shares = Softmax(scores)
            third = Mul(a, b)  bias = Slice(third, starts, ends)  sums = MatMul(p, q)  product = Add(sums, bias)
            fourth = Max(a, b)  flat = Reshape(fourth, all)  picked = Gather(flat, picks)
        }""",
        ends=ints(SIDE, SIDE),
        all=ints(-1),
    )
    a, b, p, q = random(SIDE, 1), random(1, SIDE), random(3, 3), random(3, width)
    picks = ints(0, 2**31, 2**32 + 5, -1)
    feed = {"a": a, "b": b, "p": p, "q": q, "starts": ints(-3, -width), "picks": picks}
    corner, shares, product, picked = vulkan_session(model).run(None, feed)
    rows, columns = a[-3:], b[:, -width:]
    weights = np.exp((rows - columns).astype(np.float64))
    assert_close(corner, rows + columns)
    assert_close(shares, (weights / weights.sum(1, keepdims=True)).astype(np.float32))
    assert_close(product, p @ q + rows * columns)
    assert_close(picked, np.maximum(a[picks // SIDE, 0], b[0, picks % SIDE]))


def test_more_workgroups_than_one_dimension_holds():
    # An odd count rules out four elements a thread.
    x = random(65_536 * 256 + 1, dtype=np.uint8)
    [y] = vulkan_session(parse("(uint8[N] x) => (uint8[N] y) { y = Add(x, x) }")).run(None, {"x": x})
    assert_close(y, x + x)


def test_very_long_rows_are_summed_in_parts():
    session = vulkan_session(parse("(float[R, N] x) => (float[R, 1] y) { y = ReduceSum(x, axes) }", axes=ints(1)))
    for shape in [(2, 2**17), (3, 2**17 + 1), (1, 3_000_001), (2, 5)]:
        x = random(*shape, low=0.5, high=1)
        assert_close(session.run(None, {"x": x})[0], x.sum(1, np.float64, keepdims=True).astype(np.float32))


def test_a_size_that_overflows_is_an_error_in_any_run():
    session = vulkan_session(parse("(float[1] x, int64[3] shape) => (float[A, B, C] y) { y = Expand(x, shape) }"))
    for _ in range(2):
        with pytest.raises(Exception, match=r"too large|overflow|no room"):
            session.run(None, {"x": random(1), "shape": ints(2**39, 2**39, 2**39)})
        assert session.run(None, {"x": random(1), "shape": ints(2, 3, 4)})[0].shape == (2, 3, 4)


@pytest.mark.long
def test_a_stored_tensor_of_more_than_2_to_the_32_elements():
    """It needs 5 GB of GPU memory in one buffer."""
    model = parse(
        """(uint8[A, 1] a, uint8[1, B] b) => (uint8[A, 1] rows, uint8[1, B] columns) {
            table = BitwiseXor(a, b)  rows = ReduceMax(table, across)  columns = ReduceMin(table, down)
        }""",
        across=ints(1),
        down=ints(0),
    )
    a, b = random(70_000, 1, dtype=np.uint8, high=64), random(1, 70_000, dtype=np.uint8, low=64, high=80)
    rows, columns = vulkan_session(model).run(None, {"a": a, "b": b})
    assert_close(rows, (a ^ np.unique(b)).max(1, keepdims=True))
    assert_close(columns, (np.unique(a)[:, None] ^ b).min(0, keepdims=True))


def test_a_concat_with_more_parts_than_one_submission_holds():
    count = 4200
    sums = " ".join(f"s{index} = Add(x, c{index})" for index in range(count))
    parts = ", ".join(f"s{index}" for index in range(count))
    constants = {f"c{index}": np.float32(index + 2) for index in range(count)}
    model = parse(f"(float[N, 4] x) => (float[M, 4] y) {{ {sums}  y = Concat<axis = 0>({parts}) }}", **constants)
    session = vulkan_session(model)
    for x in (random(2, 4), random(3, 4)):
        assert_close(session.run(None, {"x": x})[0], np.concatenate([x + value for value in constants.values()]))
