"""Traces must grow with a model's size, and not with the number of paths through it or the length of its sizes."""

import numpy as np
import pytest

import branching
from harness import assert_close, check, cpu_session, ints, parse, random, vulkan_session
from plugin_support import counters, counting


def traces_of_each_run(make, runs):
    (model, feeds, tolerance), generator, counts = make(), np.random.default_rng(0), []
    session, reference = vulkan_session(model), cpu_session(model)
    for feed in (feeds(generator) for _ in range(runs)):
        before = counters()["traces"]
        assert_close(session.run(None, feed)[0], reference.run(None, feed)[0], tolerance)
        counts.append(counters()["traces"] - before)
    return counts


def test_a_detector_traces_only_its_first_picture():
    first, *later = traces_of_each_run(branching.detector, 25)
    assert (first, sum(later)) == (2 * 8 + 1, 0)


@pytest.mark.parametrize("make", branching.MODELS[1:], ids=lambda make: make.__name__)
def test_new_paths_soon_need_no_traces(make):
    counts = traces_of_each_run(make, 100)
    assert sum(counts[70:]) == 0, counts


def test_a_later_stage_notices_that_two_sizes_have_parted():
    model = parse(
        """(float[N] x, float[M] z, float[1] gate) => (float[?] y, int64[1] size) {
            positive = Greater(gate, zero)
            other = If(positive) <then_branch = same () => (float[?] a) { a = Sin(x) },
                else_branch = apart () => (float[?] b) { b = Sin(z) }>
            found = NonZero(gate)  count = Size(found)  shift = Cast<to = 1>(count)
            moved = Add(other, shift)  y = Concat<axis = 0>(x, moved)  size = Shape(y) }""",
        zero=np.float32(0),
    )
    runs = [(3, 5, 1), (4, 4, -1), (3, 5, -1), (6, 0, -1), (2, 7, 1)]
    check(model, *({"x": random(n), "z": random(m), "gate": np.float32([gate])} for n, m, gate in runs))


def test_an_index_into_an_empty_axis_fails_after_a_run_with_no_indices():
    model = parse("(float[N] x, int64[M] at) => (float[M] y) { y = Gather(x, at) }")
    with counting() as rise:
        session = check(model, {"x": random(0), "at": ints()}, {"x": random(3), "at": ints(2, -1)})
    assert rise["traces"] == 1
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"x": random(0), "at": ints(0)})


# Each makes x{b} from x{a}, and would double the length of an expression or the work of a walk.
DOUBLING = {
    "even and odd": """e{a} = Slice(x{a}, zero, end, zero, two)  o{a} = Slice(x{a}, one, end, zero, two)
        x{b} = Concat<axis = 0>(e{a}, o{a})""",
    "halves": "l{a}, r{a} = Split<num_outputs = 2>(x{a})  x{b} = Concat<axis = 0>(r{a}, l{a})",
    "shape arithmetic": """n{a} = Shape(x{a})  h{a} = Div(n{a}, two)  m{a} = Add(n{a}, one)  g{a} = Div(m{a}, two)
        s{a} = Add(h{a}, g{a})  x{b} = Reshape(x{a}, s{a})""",
    "diamonds": "l{a} = Slice(x{a}, back, start, zero, back)  m{a} = Neg(l{a})  x{b} = Max(m{a}, x{a})",
}


@pytest.mark.parametrize("level", DOUBLING.values(), ids=DOUBLING)
def test_sixty_levels_that_each_use_the_last_twice(level):
    nodes = " ".join(level.format(a=index, b=index + 1) for index in range(60))
    constants = {"zero": 0, "one": 1, "two": 2, "back": -1, "end": 2**63 - 1, "start": -(2**63)}
    model = parse(f"(float[N] x0) => (float[?] x60) {{ {nodes} }}", **{k: ints(v) for k, v in constants.items()})
    with counting() as rise:
        check(model, *({"x0": random(size)} for size in (257, 63, 9)))
    assert rise["traces"] == 1


def test_a_tensor_with_many_sliced_axes():
    sizes = ", ".join(f"n{axis}" for axis in range(24))
    nodes = " ".join(f"x{axis + 1} = Slice(x{axis}, cut, end, a{axis})" for axis in range(24))
    model = parse(
        f"(float[{sizes}] x0, int64[1] cut) => (int64 size) {{ {nodes}  y = Neg(x24)  size = Size(y) }}",
        end=ints(2**63 - 1),
        **{f"a{axis}": ints(axis) for axis in range(24)},
    )
    check(model, {"x0": random(3, 2, 5, *[1] * 21), "cut": ints(0)})
