"""One session meets sizes and values that its first trace did not see."""

import numpy as np
import pytest

from harness import check, ints, parse, random


def test_recognised_attention_takes_an_empty_batch():
    model = parse("""(float[N, Q, 8] q, float[N, 8, 4] k, float[N, 4, 8] v) => (float[N, Q, 8] y) {
        scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, v)
    }""")
    sizes = [(2, 3), (2, 0), (0, 3), (1, 1)]
    check(model, *({"q": random(n, q, 8), "k": random(n, 8, 4), "v": random(n, 4, 8)} for n, q in sizes))


@pytest.mark.parametrize("coarse", [10, 16], ids=["float16", "bfloat16"])
def test_a_cast_of_attentions_scores_still_rounds(coarse):
    model = parse(f"""(float[2, 3, 8] q, float[2, 8, 4] k, float[2, 4, 8] v) => (float[2, 3, 8] y) {{
        scores = MatMul(q, k)  coarse = Cast<to = {coarse}>(scores)  fine = Cast<to = 1>(coarse)
        weights = Softmax(fine)  y = MatMul(weights, v)
    }}""")
    # The scores are exact in f32, so both providers round the same numbers.
    q, k = (np.round(random(*shape) * 128) / 128 for shape in [(2, 3, 8), (2, 8, 4)])
    check(model, {"q": q, "k": k, "v": random(2, 4, 8)})


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -np.inf])
def test_a_score_that_where_replaces_need_not_be_finite(fill):
    model = parse(
        """(float[2, 3, 8] q, float[2, 8, 4] k, float[2, 4, 8] v, bool[3, 4] seen) => (float[2, 3, 8] y) {
            scores = MatMul(q, k)  kept = Where(seen, scores, fill)  weights = Softmax(kept)  y = MatMul(weights, v)
        }""",
        fill=np.float32(fill),
    )
    feeds = {"q": random(2, 3, 8), "v": random(2, 4, 8), "seen": np.tri(3, 4, dtype=bool)}
    keys = [np.where(np.arange(4) < 3, random(2, 8, 4), np.float32(unseen)) for unseen in (1, np.nan, np.inf)]
    check(model, *({**feeds, "k": k} for k in keys))


@pytest.mark.parametrize(("declared", "target"), [("2, 0", {"shape": ints(700, 0)}), ("N, M", {})])
def test_the_rows_of_an_empty_tensor_do_not_outlive_a_reshape(declared, target):
    model = parse(
        f"""(float[{declared}] x{"" if target else ", int64[2] shape"}) => (float[?, ?] y) {{
            total = ReduceSum(x, axes)  centred = Sub(x, total)  rows = Reshape<allowzero = 1>(centred, shape)
            sums = ReduceSum(rows, axes)  y = Add(sums, one)
        }}""",
        axes=ints(1),
        one=np.float32(1),
        **target,
    )
    runs = [{"x": random(2, 3), "shape": ints(3, 2)}, {"x": random(2, 0), "shape": ints(700, 0)}]
    check(model, *([{"x": random(2, 0)}] if target else runs))


def test_rows_that_share_one_reversed_vector_read_nothing_before_it():
    model = parse(
        """(float[N] x) => (float[N, 1] y) {
            reversed = Slice(x, last, start, first, last)  size = Shape(x)  square = Concat<axis = 0>(size, size)
            rows = Expand(reversed, square)  y = ReduceSum(rows, last)
        }""",
        first=ints(0),
        last=ints(-1),
        start=ints(-99),
    )
    check(model, *({"x": random(size)} for size in (3, 8, 1, 40)))


def test_a_reduction_of_empty_rows_reads_nothing():
    model = parse(
        """(float[A, B, 1] x) => (float[1, 1, 1] y) {
            size = Shape(x)  sums = ReduceSum(x, first)  spread = Expand(sums, size)
            turned = Transpose<perm = [0, 2, 1]>(spread)  y = ReduceSum(turned, outer)
        }""",
        first=ints(0),
        outer=ints(0, 2),
    )
    check(model, *({"x": random(a, b, 1)} for a, b in [(4, 3), (4, 0), (0, 3), (1, 1)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("clears_nan", [True, False])
def test_attention_treats_a_nan_score_as_its_pieces_do(dtype, clears_nan):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    weights = "n = IsNaN(w)  p = Where(n, zero, w)" if clears_nan else "p = Identity(w)"
    model = parse(
        f"""({kind}[2, 5, 8] q, {kind}[2, 8, 6] k, {kind}[2, 6, 8] v) => ({kind}[2, 5, 8] y) {{
            s = MatMul(q, k)  w = Softmax(s)  {weights}  y = MatMul(p, v)
        }}""",
        zero=dtype(0),
    )
    q, k, v = (random(2, *shape, dtype=dtype, low=0.1, high=1) for shape in [(5, 8), (8, 6), (6, 8)])
    q[0, 1, 2] = k[1, 3, 4] = np.nan
    check(model, {"q": q, "k": k, "v": v})
