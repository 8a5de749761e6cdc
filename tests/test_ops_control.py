"""If, Loop and Scan."""

import numpy as np
import onnx
import pytest

import command
from harness import assert_close, check, cpu_session, parse, random, vulkan_session

I64 = np.int64
ZERO, ONE = np.float32(0), np.float32(1)


def test_nested_branches_follow_each_run_and_the_sizes_in_them():
    model = parse(
        """(float[N] x, bool outer) => (float[M] y, float z) {
            doubled = Add(x, x)
            y = If(outer) <
                then_branch = filtered () => (float[M] a) {
                    positive = Greater(x, zero)  kept = Compress(doubled, positive)
                    count = Size(kept)  many = Greater(count, two)
                    a = If(many) <
                        then_branch = best () => (float[M] b) { b, at = TopK(kept, k) },
                        else_branch = twice () => (float[M] c) { c = Concat<axis = 0>(kept, kept) }
                    >
                },
                else_branch = plain () => (float[M] d) { d = Neg(doubled) }
            >
            sum = ReduceSum<keepdims = 0>(y)  rest = ReduceMax<keepdims = 0>(doubled)  z = Add(sum, rest)
        }""",
        zero=ZERO,
        two=I64(2),
        k=[2],
    )
    inputs = [np.float32(x) for x in ([1, -2, 3, 4], [1, -2, -3, 4], [-1, -2, -3, -4], [5, 6, 7])]
    check(model, *({"x": x, "outer": np.array(outer)} for outer in (True, False, True) for x in inputs))


def test_a_loop_shares_weights_and_reads_what_is_around_it(route):
    model = parse(
        """(float[B, 24] x, int64 most, bool go) => (float[B, 24] last, float[T, B, 24] every, float[T, 3] odd) {
            start = MatMul(x, w)  shift = Tanh(x)
            last, every, odd = Loop(most, go, start) <
                body = step (int64 i, bool before, float[B, 24] h) => (bool after, float[B, 24] next, float[B, 24] copy,
                                                                       float[3] row) {
                    after = Identity(before)  product = MatMul(h, w)  sum = Add(product, shift)  next = Tanh(sum)
                    copy = Identity(next)  row = Gather(table, i)
                }
            >
        }""",
        w=random(24, 24) / 6,
        table=random(9, 3),
    )
    cases = [(2, 5, True), (3, 1, True), (2, 0, True), (2, 4, False), (2, -1, True), (4000, 9, True)]
    feeds = ({"x": random(batch, 24), "most": np.array(most), "go": np.array(go)} for batch, most, go in cases)
    check(model, *feeds, options=route, tolerance=3e-5)


def test_a_loop_grows_a_tensor_until_its_data_says_stop():
    model = parse(
        """(float[N] x, float limit) => (float[M] grown, int64[T] sizes) {
            grown, sizes = Loop("", yes, x) <
                body = step (int64 i, bool before, float[M] so_far) => (bool after, float[K] longer, int64 size) {
                    positive = Greater(so_far, zero)  kept = Compress(so_far, positive)
                    top = ReduceMax(kept)  more = Add(top, one)  longer = Concat<axis = 0>(kept, more)
                    size = Size(longer)  sum = ReduceSum<keepdims = 0>(longer)  after = Less(sum, limit)
                }
            >
        }""",
        yes=True,
        zero=ZERO,
        one=ONE,
    )
    check(model, *({"x": np.float32([1, -2, 3]), "limit": np.array(limit, np.float32)} for limit in (0, 900, 20)))


def test_loops_and_branches_nest():
    model = parse(
        """(float[N] x, int64 most) => (float[N] y, float[T, N] trail) {
            scale = Cos(x)
            y, trail = Loop(most, yes, x) <
                body = outer (int64 i, bool c, float[N] a) => (bool c2, float[N] b, float[N] seen) {
                    c2 = Identity(c)  seen = Identity(a)  rest = Mod(i, two)  is_odd = Cast<to = 9>(rest)
                    b = If(is_odd) <
                        then_branch = repeat () => (float[N] p) {
                            p = Loop(i, yes, a) <
                                body = inner (int64 j, bool d, float[N] e) => (bool d2, float[N] f) {
                                    d2 = Identity(d)  scaled = Mul(e, scale)  f = Add(scaled, a)
                                }
                            >
                        },
                        else_branch = once () => (float[N] q) { q = Sub(a, x) }
                    >
                }
            >
        }""",
        yes=True,
        two=I64(2),
    )
    check(model, *({"x": random(size), "most": np.array(most)} for size, most in [(5, 6), (8, 3), (5, 1)]))


def test_a_body_can_break_a_loop_that_has_only_a_trip_count():
    model = parse("""(int64 most, int64 last) => (int64[T] y) {
        y = Loop(most, "") <body = step (int64 i, bool c) => (bool go, int64 j) { go = Less(i, last)  j = Mul(i, i) }>
    }""")
    check(model, *({"most": np.array(most), "last": np.array(last)} for most, last in [(9, 3), (4, 9), (4, 0)]))


SCAN_BODY = """body = step (float[C] state, float[C] a, float[C] b)
    => (float[C] next, float[C] seen, float[C] product) {
    product = Mul(a, b)  kept = Mul(state, decay)  next = Add(kept, product)  seen = Identity(next)
}"""


def scan_model():
    graph = f"""(float[C] start, float[T, C] x, float[C, U] y)
        => (float[C] end, float[C, T] states, float[T, C] terms) {{
        end, states, terms = Scan<
            num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [0, 1],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1], {SCAN_BODY}
        >(start, x, y)
    }}"""
    return parse(graph, decay=np.float32(0.5))


def scan_feed(steps, size, other_steps=None):
    return {"start": random(size), "x": random(steps, size), "y": random(size, other_steps or steps, seed=1)}


def test_a_scan_takes_any_axes_and_directions():
    session = check(scan_model(), scan_feed(5, 3), scan_feed(1, 8), scan_feed(40, 4))
    end, states, terms = session.run(None, scan_feed(0, 3))
    assert_close(end, random(3))
    assert states.size == terms.size == 0


def test_the_scan_of_opset_8_has_a_batch():
    graph = f"""(float[2, C] start, float[2, 5, C] x, float[2, 5, C] y)
        => (float[2, C] end, float[2, 5, C] states, float[2, 5, C] terms) {{
        end, states, terms = Scan<num_scan_inputs = 2, directions = [1, 0], {SCAN_BODY}>("", start, x, y)
    }}"""
    feed = {"start": random(2, 3), "x": random(2, 5, 3), "y": random(2, 5, 3, seed=1)}
    check(parse(graph, opset=8, decay=np.float32(0.5)), feed)


def test_scanned_inputs_of_different_lengths_are_an_error():
    with pytest.raises(Exception, match=r"Scan node.*different lengths \[5, 4\]"):
        vulkan_session(scan_model()).run(None, scan_feed(5, 3, 4))


@pytest.mark.parametrize(
    ("statement", "most", "message"),
    [
        ("part = Range(zero, i, one)", 3, r'scan output "part" changes its shape from \[0\] to \[1\]'),
        ("part = Gather(table, i)", 3, "Gather node.*out of range"),
        ("part = Gather(table, i)", [1, 1], r"trip count has the shape \[2\]"),
    ],
)
def test_a_failure_in_a_loop_is_an_error_and_the_session_lives_on(statement, most, message):
    graph = f"""(int64[] most) => (int64[T, N] y) {{
        y = Loop(most, yes) <
            body = step (int64 i, bool c) => (bool d, int64[N] part) {{ d = Identity(c)  {statement} }}
        >
    }}"""
    constants = {"zero": I64(0), "one": I64(1)} if "Range" in statement else {"table": np.zeros((2, 3), I64)}
    session = vulkan_session(parse(graph, yes=True, **constants))
    with pytest.raises(Exception, match=message):
        session.run(None, {"most": np.array(most)})
    assert len(session.run(None, {"most": np.array(1)})[0]) == 1


def test_the_command_runs_bodies_that_declare_no_types(tmp_path):
    """Without ONNX Runtime, nothing infers types and shapes before vonnx does."""
    model, feed = scan_model(), scan_feed(5, 3)
    expected = cpu_session(model).run(None, feed)
    [body] = [attribute.g for attribute in model.graph.node[0].attribute if attribute.name == "body"]
    for value in [*body.input, *body.output]:
        value.ClearField("type")
    onnx.save(model, tmp_path / "scan.onnx")
    for actual, wanted in zip(command.run(tmp_path / "scan.onnx", feed, tmp_path).values(), expected, strict=True):
        assert_close(actual, wanted)
