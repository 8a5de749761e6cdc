"""Data that is moved for free: each graph agrees with the CPU, and runs without the copies that it names."""

import numpy as np
import onnx
import pytest

import command
from harness import assert_close, check, ints, parse, random, vulkan_session
from kernel_names import kernels


def block(body, **filters):
    """`body` makes `r` from `t`, which has 16 channels. `filters` are the channels out of and into each weight."""
    text = f"""(float[N, H, W, 16] x) => (float[?, ?, ?, ?] y) {{
        turned = Transpose<perm = [0, 3, 1, 2]>(x)  c = Conv(turned, w)  t = Relu(c)
        {body}  y = Transpose<perm = [0, 2, 3, 1]>(r) }}"""
    weights = {name: random(*sizes, 1, 1, seed=ord(name[-1])) / 4 for name, sizes in {"w": (16, 16), **filters}.items()}
    return parse(text, **weights)


IMAGES = [{"x": random(*size, 16)} for size in [(2, 17, 16), (1, 1, 1), (3, 2, 5)]]
DENSE = """a = Conv(t, wa)  ta = Concat<axis = 1>(t, a)  b = Conv(ta, wb)  tab = Concat<axis = 1>({}, b)
    d = Conv(tab, wd)  r = Add(d, t)"""
BLOCKS = {
    "dense": block(DENSE.format("t, a"), wa=(8, 16), wb=(8, 24), wd=(16, 32)),
    "nested": block(DENSE.format("ta"), wa=(8, 16), wb=(8, 24), wd=(16, 32)),
    "split": block(
        """a, b = Split<axis = 1, num_outputs = 2>(t)  m = Conv(b, wm)  n = Add(m, b)  all = Concat<axis = 1>(a, b, n)
        r = Conv(all, wr)""",
        wm=(8, 8),
        wr=(16, 24),
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_parts_of_a_concat_are_made_in_their_places(name):
    assert not [
        kernel for kernel in kernels(BLOCKS[name], IMAGES[0]) if not kernel.startswith("gemm") or "concat" in kernel
    ]
    check(BLOCKS[name], *IMAGES)


@pytest.mark.parametrize(
    "body",
    [
        # Readers that gather, reduce, or go across the rows of a part that has moved.
        "p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(t)  all = Concat<axis = 1>(t, p)  r = Conv(all, wr)",
        "m = GlobalAveragePool(t)  p = Mul(t, m)  all = Concat<axis = 1>(p, t)  r = Conv(all, wr)",
        """s = Shape(t)  f = Flatten(t)  n = Softmax(f)  p = Reshape(n, s)  all = Concat<axis = 1>(t, p)
        r = Conv(all, wr)""",
        # Two assemblies want one part, in different orders, and one wants it twice.
        """p = Neg(t)  one = Concat<axis = 1>(t, p)  two = Concat<axis = 1>(p, t)  three = Concat<axis = 1>(t, t)
        all = Sum(one, two, three)  r = Conv(all, wr)""",
        # An input is copied, in time for the first assembly that has it.
        """first = Concat<axis = 1>(t, turned)  p = Conv(first, wr)  all = Concat<axis = 1>(t, turned, p)
        r = Abs(all)""",
    ],
)
def test_every_reader_finds_a_part_of_a_concat(body):
    check(block(body, wr=(16, 32)), *IMAGES)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 200))])
def test_concats_that_share_parts_in_any_way(seed):
    generator, widths, lines, constants = np.random.default_rng(seed), [16], ["t0 = Neg(x)"], {"axis": ints(2)}
    for new in range(1, 14):
        kind, source = generator.integers(6), max(generator.integers(new, size=2))
        width = widths[source]
        if kind < 3:
            parts = range(generator.integers(source + 1), source + 1)[-4:] if kind else generator.integers(new, size=2)
            line, width = (
                f"Concat<axis = 2>({', '.join(f't{part}' for part in parts)})",
                sum(widths[part] for part in parts),
            )
        elif kind == 3:
            start, end = sorted(generator.choice(width // 8 + 1, 2, replace=False) * 8)
            constants |= {f"start{new}": ints(start), f"end{new}": ints(end)}
            line, width = f"Slice(t{source}, start{new}, end{new}, axis)", end - start
        elif kind == 4:
            line = f"{generator.choice(['Sin', 'Softmax<axis = 1>'])}(t{source})"
        else:
            constants[f"w{new}"] = random(width, 8, seed=new) / np.float32(width**0.5)
            line, width = f"MatMul(t{source}, w{new})", 8
        lines.append(f"t{new} = {line}")
        widths.append(width)
    lines += [f"y{index} = Abs(t{13 - 2 * index})" for index in range(4)]
    outputs = ", ".join(f"float[N, 19, ?] y{index}" for index in range(4))
    model = parse(f"(float[N, 19, 16] x) => ({outputs}) {{ {'  '.join(lines)} }}", **constants)
    check(model, {"x": random(29, 19, 16)}, {"x": random(1, 19, 16)}, tolerance=3e-5)


ROLL = "{0}t = Slice({0}, shift, end, {2})  {0}h = Slice({0}, zero, shift, {2})  {1} = Concat<axis = {3}>({0}t, {0}h)"


@pytest.mark.parametrize("shift", [1, -3])
def test_a_norm_and_its_shifted_windows_take_one_kernel(shift):
    model = parse(
        f"""(float[N, 8, 8, 24] x) => (float[?, 16, 24] y) {{
            n = LayerNormalization(x, gain)  {ROLL.format("n", "a", "one", 1)}  {ROLL.format("a", "b", "two", 2)}
            cut = Reshape(b, parted)  turned = Transpose<perm = [0, 1, 3, 2, 4, 5]>(cut)
            y = Reshape(turned, windows) }}""",
        gain=random(24),
        parted=ints(-1, 2, 4, 2, 4, 24),
        windows=ints(-1, 16, 24),
        **{name: ints(value) for name, value in {"shift": shift, "end": 8, "zero": 0, "one": 1, "two": 2}.items()},
    )
    assert [kernel.split()[0] for kernel in kernels(model, {"x": random(3, 8, 8, 24)})] == ["rows"]
    check(model, {"x": random(1, 8, 8, 24)}, {"x": random(40, 8, 8, 24)})


@pytest.mark.parametrize("order", ["1, 0, 2", "0, 2, 1"])
def test_a_norm_that_is_wanted_in_two_orders_or_across_its_rows_is_stored(order):
    model = parse(
        f"""(float[A, B, 24] x) => (float[?, ?, ?] y, float[A, B, 24] z) {{
            n = Softmax(x)  y = Transpose<perm = [{order}]>(n)  z = Neg({"n" if order[0] == "1" else "x"}) }}"""
    )
    assert [kernel.split()[0] for kernel in kernels(model, {"x": random(3, 5, 24)})].count("rows") == 1


def test_the_masks_of_windows_are_not_repeated_for_each_image():
    model = parse(
        """(float[N, 4, 2, 21, D] x, float[1, 2, 21, 21] bias, float[1, 4, 1, 21, 21] shifts)
            => (float[?, 2, 21, D] y) {
            q = Reshape(x, merged)  k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  a = Add(s, bias)
            u = Reshape(a, parted)  m = Add(u, shifts)  t = Reshape(m, scores)  p = Softmax(t)  y = MatMul(p, q) }""",
        merged=ints(-1, 2, 21, 8),
        parted=ints(-1, 4, 2, 21, 21),
        scores=ints(-1, 2, 21, 21),
    )
    feeds = [
        {"x": random(n, 4, 2, 21, 8) / 3, "bias": random(1, 2, 21, 21), "shifts": random(1, 4, 1, 21, 21)}
        for n in (3, 1)
    ]
    assert [kernel.split()[0] for kernel in kernels(model, feeds[0])] == ["elementwise", "attention", "elementwise"]
    check(model, *feeds)


def test_scores_by_relative_position_take_no_copies():
    distances = np.clip(np.subtract.outer(np.arange(64), np.arange(64)) + 8, 0, 15)
    model = parse(
        """(float[2, 64, 2, 8] x, float[2, 16, 8] positions) => (float[4, 64, 8] y) {
            heads = Transpose<perm = [0, 2, 1, 3]>(x)  q = Reshape(heads, merged)  k = Transpose<perm = [0, 2, 1]>(q)
            tiled = Tile(positions, twice)  turned = Transpose<perm = [0, 2, 1]>(tiled)  all = MatMul(q, turned)
            ahead = GatherElements<axis = -1>(all, forward)  picked = GatherElements<axis = -1>(all, backward)
            behind = Transpose<perm = [0, 2, 1]>(picked)  bias = Add(ahead, behind)
            s = MatMul(q, k)  t = Add(s, bias)  p = Softmax(t)  y = MatMul(p, q) }""",
        merged=ints(4, 64, 8),
        twice=ints(2, 1, 1),
        forward=np.tile(distances, (4, 1, 1)),
        backward=np.tile(15 - distances, (4, 1, 1)),
    )
    steps = kernels(model, {"x": random(2, 64, 2, 8) / 2, "positions": random(2, 16, 8)})
    # The last puts the heads in the output's order.
    assert [kernel.split()[0] for kernel in steps] == ["gemm", "transposing", "attention", "elementwise"]


def test_wide_heads_run_as_two_products():
    model = parse(
        """(float[1, Q, 264] q, float[1, 264, K] k, float[1, K, 8] v) => (float[1, Q, 8] y) {
            s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    )
    steps = kernels(model, {"q": random(1, 515, 264) / 16, "k": random(1, 264, 510), "v": random(1, 510, 8)})
    assert [kernel.split()[0] for kernel in steps] == ["gemm", "rows", "rows", "gemm"]


@pytest.mark.parametrize("queries", [64, pytest.param(4099, marks=pytest.mark.long)])
def test_the_sums_of_wide_heads_are_divided_before_they_are_rounded(queries):
    model = parse(
        """(float16[1, Q, 264] q, float16[1, 264, K] k, float16[1, K, 8] v) => (float16[1, 8, Q] y) {
            s = MatMul(q, k)  p = Softmax(s)  r = MatMul(p, v)  y = Transpose<perm = [0, 2, 1]>(r) }"""
    )
    feed = {"q": random(1, queries, 264) / 32, "k": random(1, 264, 4100), "v": random(1, 4100, 8) * 100 + 300}
    feed = {name: value.astype(np.float16) for name, value in feed.items()}
    weights = np.exp(feed["q"].astype(np.float64) @ feed["k"])
    expected = (weights / weights.sum(2, keepdims=True) @ feed["v"]).swapaxes(1, 2)
    assert_close(vulkan_session(model).run(None, feed)[0], expected.astype(np.float16), 1e-3)


def test_linear_resizing_is_computed_in_the_order_of_its_reader():
    model = parse(
        """(float[1, H, W, 5] x) => (float[1, 5, ?, ?] y) {
            t = Transpose<perm = [0, 3, 1, 2]>(x)  y = Resize<mode = "linear">(t, , scales) }""",
        scales=np.float32([1, 1, 3, 4]),
    )
    assert len(kernels(model, {"x": random(1, 5, 7, 5)})) == 1


def test_a_transposition_takes_patches_at_any_size():
    model = parse(
        """(float[N, A, B] x, float[N, B, A] z) => (float[N, A, B] y) {
            t = Transpose<perm = [0, 2, 1]>(z)  y = Add(x, t) }"""
    )
    feeds = [{"x": random(n, a, b), "z": random(n, b, a, seed=1)} for n, a, b in [(3, 20, 36), (2, 17, 35), (1, 1, 4)]]
    assert kernels(model, feeds[0]) == ["transposing x16"]
    check(model, *feeds)


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_a_gather_that_is_read_across_its_order(kind):
    model = parse(
        f"""({kind}[N, A, B] x, {kind}[N, B, 9] table, int64[1, B, A] index) => ({kind}[N, A, B] y) {{
            z = Transpose<perm = [0, 2, 1]>(x)  shape = Shape(z)  all = Expand(index, shape)
            g = GatherElements<axis = 2>(table, all)  n = Neg(g)
            t = Transpose<perm = [0, 2, 1]>(n)  y = Add(x, t) }}"""
    )
    dtype = np.float32 if kind == "float" else np.float16
    feeds = [
        {"x": random(n, a, b, dtype=dtype), "table": random(n, b, 9, dtype=dtype)}
        | {"index": random(1, b, a, dtype=np.int64, low=-9, high=9)}
        for n, a, b in [(3, 132, 68), (2, 65, 127), (2, 64, 3), (1, 1, 4)]
    ]
    assert kernels(model, feeds[0])[-1] == "transposing a gather"
    check(model, *feeds)


@pytest.mark.parametrize("length", [20, 96, 100, 250, 1030])
def test_rows_of_a_fixed_length_are_shared_out_by_their_number(length):
    model = parse(
        f"(float[N, {length}] x) => (float[N, {length}] y) {{ n = LayerNormalization(x, gain)  y = Softmax(n) }}",
        gain=random(length),
    )
    check(model, {"x": random(3, length)}, {"x": random(1031, length)})


@pytest.mark.parametrize("operator", ["ReduceMean", "ReduceMax"])
def test_neighbouring_columns_are_reduced_together(operator):
    model = parse(f"(float[N, L, C] x) => (float[N, 1, C] y) {{ y = {operator}(x, axes) }}", axes=ints(1))
    check(model, *({"x": random(*shape) + 1} for shape in [(3, 49, 24), (2, 301, 20), (1, 17, 9), (2, 300, 1)]))


def test_the_host_works_out_sizes_from_small_inputs(tmp_path):
    model = parse(
        """(float[9] x, int64[N, 2] spans, int64 which) => (float[?] y) {
            span = Gather(spans, which)  first, last = Split<num_outputs = 2>(span)
            both = Concat<axis = 0>(first, zero)
            start = ReduceMax(both)  after = Add(last, one)  end = Min(after, limit)
            part = Slice(x, start, end)  y = Neg(part) }""",
        zero=ints(0),
        one=ints(1),
        limit=ints(8),
    )
    spans = np.array([[2, 4], [-5, 20], [3, -3], [7, 1]])
    feeds = [{"x": random(9), "spans": spans, "which": np.array(which)} for which in (0, 1, 2, -1, 0)]
    session = check(model, *feeds)
    with pytest.raises(Exception, match=r"Gather node.*an index is out of range"):
        session.run(None, feeds[0] | {"which": np.array(4)})
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **feeds[0])
    assert "Segment 2" not in command.succeeds("explain", tmp_path / "model.onnx", "-i", tmp_path / "in.npz")
