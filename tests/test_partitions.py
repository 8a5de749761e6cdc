"""Models that are split between the GPU and ONNX Runtime's CPU provider."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

from harness import assert_close, check, cpu_session, parse, random, vulkan_session
from plugin_support import CPU_NODE, ON_CPU, ORT_VERSION, counting

# Each length comes three times: from its second run, ONNX Runtime puts tensors at offsets in one allocation.
# The longest is too large to wait on the host.
FEEDS = [{"x": random(length, seed=seed)} for length in (5, 100_003, 0, 1) for seed in range(3)]

SPLITS = {
    "middle": (2, f"a = Tanh(x)  b = {CPU_NODE}(a)  y = Sigmoid(b)"),
    "first": (1, f"a = {CPU_NODE}(x)  b = Tanh(a)  y = Add(b, x)"),
    "last": (1, f"a = Tanh(x)  b = Mul(a, x)  y = {CPU_NODE}(b)"),
    # Tanh and Mul are neighbours, but one partition of both would have to run before and after the CPU's node.
    "bypassed": (2, f"a = Tanh(x)  b = {CPU_NODE}(a)  y = Mul(a, b)"),
    "side by side": (2, f"a = Tanh(x)  b = {CPU_NODE}(a)  c = Sigmoid(x)  d = {CPU_NODE}(c)  y = Mul(b, d)"),
    "twice": (3, f"a = Tanh(x)  b = {CPU_NODE}(a)  c = Mul(a, b)  d = {CPU_NODE}(c)  e = Mul(d, a)  y = Add(e, c)"),
    "a shape crosses": (2, f"s = Shape(x)  a = Tanh(x)  b = {CPU_NODE}(a)  c = Sigmoid(b)  y = Expand(c, s)"),
}


@pytest.mark.parametrize("name", SPLITS)
def test_the_fewest_convex_partitions_surround_a_cpu_node(name, route):
    partitions, nodes = SPLITS[name]
    with counting() as rise:
        check(parse(f"(float[N] x) => (float[N] y) {{ {nodes} }}"), *FEEDS, options=route, on_cpu=ON_CPU)
    assert rise["partitions"] == partitions
    # A node on the CPU could overwrite an input that is read in place.
    assert rise["lent_bytes"] == 0


def test_strings_stay_on_the_cpu():
    text = """(string[N] words, float[N] x) => (float[N] y, string[N] same) {
        numbers = Cast<to = 1>(words)  y = Mul(numbers, x)  same = Identity(words) }"""
    check(parse(text), {"words": np.array(["1.5", "-2"], object), "x": random(2)}, on_cpu={"Cast", "Identity"})


def test_a_model_with_no_node_for_the_gpu_runs():
    with counting() as rise:
        check(parse(f"(float[N] x) => (float[N] y) {{ y = {CPU_NODE}(x) }}"), FEEDS[0], on_cpu=ON_CPU)
    assert rise["partitions"] == 0


def test_an_input_that_is_also_an_output(route):
    check(parse("(float[N] x) => (float[N] y, float[N] x) { y = Tanh(x) }"), *FEEDS, options=route)


def test_a_loop_on_the_cpu_runs_its_body_on_the_gpu(route):
    text = f"""(float[N] x) => (float[N] y, float[4, N] each) {{
        y, each = Loop(turns, "", x) <body = body (int64 i, bool go, float[N] v)
                                                => (bool more, float[N] next, float[N] seen) {{
            more = Identity(go)  seen = Tanh(v)  b = {CPU_NODE}(seen)  next = Mul(b, x) }}> }}"""
    with counting() as rise:
        check(parse(text, turns=np.int64(4)), *FEEDS[:6], options=route, on_cpu={"Loop", *ON_CPU}, tolerance=1e-4)
    assert rise["partitions"] == 2
    assert rise["lent_bytes"] == 0


def test_parallel_execution_of_a_split_model(route):
    branches = " ".join(
        f"a{i} = Mul(x, k{i})  b{i} = {CPU_NODE}(a{i})  c{i} = Tanh(b{i})  d{i} = {CPU_NODE}(c{i})"
        f"  s{i + 1} = Add(s{i}, d{i})"
        for i in range(4)
    )
    text = f"(float[N] x) => (float[N] s4, float[N] c0) {{ s0 = Sigmoid(x)  {branches} }}"
    model = parse(text, **{f"k{i}": np.float32(i + 0.5) for i in range(4)})
    options = ort.SessionOptions()
    options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 4
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    session = vulkan_session(model, {"streams": 4, **route}, on_cpu=ON_CPU, session_options=options)
    reference = cpu_session(model)

    def compare(feed):
        for actual, expected in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_close(actual, expected)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(compare, FEEDS * 3))


def test_a_scalar_input_may_have_any_shape():
    """ONNX Runtime checks no shape against a declared scalar. Each shape comes again, so a stale trace would show."""
    model = parse(f"(float[2] x, float s) => (float[2] y) {{ a = Mul(x, s)  b = {CPU_NODE}(a)  y = Add(b, a) }}")
    shapes = [(), (1,), (2,), (3, 2), (1, 1), (), (4, 2), (1,)]
    check(model, *({"x": random(2), "s": random(*shape, seed=1)} for shape in shapes), on_cpu=ON_CPU)


def test_operators_take_one_element_for_a_scalar_as_the_cpu_does():
    text = """(float[4] x, int64 rate, float low) => (float[4] y, int64[N] steps) {
        fast = Equal(rate, three)  steps = Range(zero, rate, one)
        y = If(fast) <then_branch = a () => (float[4] t) { t = Clip(x, low) },
                      else_branch = b () => (float[4] e) { e = Neg(x) }> }"""
    model = parse(text, zero=np.int64(0), one=np.int64(1), three=np.int64(3))
    given = [{"rate": np.full(shape, rate), "low": random(*shape)} for shape in [(1,), ()] for rate in (3, 5)]
    check(model, *({"x": random(4), **feed} for feed in given), on_cpu={"If"} if ORT_VERSION < (1, 27) else ())


def test_a_wrong_shape_that_a_model_declares_inside_is_not_trusted():
    text = f"""(float[N, M] x) => (float[?, ?] y) <float[2, 3] b> {{
        b = {CPU_NODE}(x)  c = Softmax(b)  y = Transpose(c) }}"""
    check(parse(text), *({"x": random(*shape)} for shape in [(2, 3), (3, 2), (2, 7), (2, 3)]), on_cpu=ON_CPU)
