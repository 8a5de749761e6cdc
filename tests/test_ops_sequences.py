"""Sequences and optionals, against the CPU provider."""

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest
from onnx import TensorProto, helper

import alone
from harness import assert_close, check, cpu_session, parse, random, vulkan_session
from plugin_support import ORT_VERSION, counting
from test_compiled import compile_to

pytestmark = pytest.mark.skipif(ORT_VERSION < (1, 27), reason="a body that reads from outside stays on the CPU")
TYPES = {np.float32: "float", np.float16: "float16", np.int64: "int64", np.uint8: "uint8", np.bool_: "bool"}


def i64(values):
    return np.array(values, np.int64)


def appending(step, start="SequenceEmpty()", end="ConcatFromSequence<axis = 1>(all)"):
    """A loop whose `step` makes the sequence `next` from `list`."""
    return parse(
        f"""(float[2, N, 3] x, int64 n) => (float[] y) {{
            first = {start}
            all = Loop<body = body (int64 i, bool go, seq(float[]) list) => (bool again, seq(float[]) next) {{
                again = Identity(go)  {step}
            }}>(n, "", first)
            y = {end}
        }}""",
        zero=i64([0]),
        one=i64([1]),
        front=i64(0),
        last=i64(-1),
    )


GROWING = "end = Add(i, one)  part = Slice(x, zero, end, one)  t = Tanh(part)  next = SequenceInsert(list, t)"


@pytest.mark.parametrize("dtype", TYPES)
def test_a_list_is_edited_as_in_python(dtype):
    kind = TYPES[dtype]
    text = f"""({kind}[A, 3] a, {kind}[B, 3] b, int64 p, int64 q) => ({kind}[] y, {kind}[] at, int64 n, {kind}[] old) {{
        two = SequenceConstruct(a, b)  three = SequenceInsert(two, w)  other = SequenceInsert(two, a)
        four = SequenceInsert(three, b, p)  erased = SequenceErase(four, q)  shorter = SequenceErase(erased)
        y = ConcatFromSequence<axis = 0>(erased)  at = SequenceAt(four, q)  n = SequenceLength(shorter)
        old = ConcatFromSequence<axis = -2>(other)
    }}"""
    cases = [(2, 1, 0, 0), (1, 5, 3, -1), (0, 2, -3, 2), (3, 3, -1, -4)]
    feeds = [
        {"a": random(a, 3, dtype=dtype), "b": random(b, 3, dtype=dtype, seed=1), "p": i64(p), "q": i64(q)}
        for a, b, p, q in cases
    ]
    check(parse(text, w=random(30, 3, dtype=dtype)), *feeds)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    ("split", "declared", "keeps"), [(None, "", 1), (None, "", 0), (2, ", int64 s", 1), ([1, 0, 4], ", int64[3] s", 1)]
)
def test_a_split_is_read_by_element_and_joined_again(axis, split, declared, keeps):
    text = f"""(float16[5, 5, N] x, int64 p{declared}) => (float16[] direct, float16[] listed, float16[] y, int64 n) {{
        parts = SplitToSequence<axis = {axis}, keepdims = {keeps}>(x{", s" * (split is not None)})
        direct = SequenceAt(parts, p)  rest = SequenceErase(parts, zero)  listed = SequenceAt(rest, p)
        y = ConcatFromSequence<axis = {axis}, new_axis = {1 - keeps}>(rest)  n = SequenceLength(parts)
    }}"""
    feed = {"x": random(5, 5, 5, dtype=np.float16)} | ({} if split is None else {"s": i64(split)})
    check(parse(text, zero=i64(0)), *(feed | {"p": i64(p)} for p in (0, 1, -1)))


def test_the_elements_of_a_split_end_no_stage():
    text = """(float[N, 6] x) => (float[N, 3] y) {
        parts = SplitToSequence<axis = 1>(x, three)
        a = SequenceAt(parts, zero)  b = SequenceAt(parts, one)  y = Mul(a, b)
    }"""
    with counting() as rise:
        check(parse(text, zero=i64(0), one=i64(1), three=i64(3)), {"x": random(2, 6)}, {"x": random(5, 6)})
    assert rise["traces"] == 1


def test_a_loop_appends_tensors_of_any_size_with_no_new_trace():
    session = check(appending(GROWING), {"x": random(2, 4, 3), "n": i64(6)})
    feed = {"x": random(2, 9, 3), "n": i64(40)}
    with counting() as rise:
        assert_close(session.run(None, feed)[0], cpu_session(appending(GROWING)).run(None, feed)[0])
    assert rise["traces"] == 0


def test_a_compiled_model_keeps_its_sequences(tmp_path):
    feed, model = {"x": random(2, 4, 3), "n": i64(3)}, appending(GROWING)
    session = vulkan_session(compile_to(tmp_path / "m.onnx", model))
    assert_close(session.run(None, feed)[0], cpu_session(model).run(None, feed)[0])


def test_a_loop_that_replaces_elements_keeps_none_of_the_old_ones():
    step = (
        """h = SequenceAt(list, front)  t = Sin(h)  rest = SequenceErase(list, front)  next = SequenceInsert(rest, t)"""
    )
    model, x = appending(step, "SequenceConstruct(x, x)"), random(2, 1 << 15, 3)
    check(model, {"x": x, "n": i64(60)}, options={"gpu_mem_limit": str(16 * x.nbytes)})


def test_a_branch_chooses_between_an_optional_and_none():
    text = """(float[N] x, bool c) => (float[] y, bool has) {
        maybe = If<
            then_branch = t () => (optional(seq(float[])) a) { s = SequenceConstruct(x, x)  a = Optional(s) },
            else_branch = e () => (optional(seq(float[])) b) { b = Optional<type = seq(float[])>() }>(c)
        has = OptionalHasElement(maybe)
        y = If<
            then_branch = u () => (float[] joined) {
                g = OptionalGetElement(maybe)  joined = ConcatFromSequence<axis = 0>(g) },
            else_branch = v () => (float[] negated) { negated = Neg(x) }>(has)
    }"""
    feeds = [{"x": random(3), "c": np.array(c)} for c in (True, False, True)]
    session, library = check(parse(text), *feeds), alone.Session(parse(text))
    for feed in feeds:
        assert_close(library.run(feed)[0], session.run(None, feed)[0])


def test_an_optional_input_may_be_left_out():
    text = """(float[N] x, optional(float[N]) bias) => (float[] y) {
        has = OptionalHasElement(bias)
        y = If<
            then_branch = t () => (float[] a) { b = OptionalGetElement(bias)  a = Add(x, b) },
            else_branch = e () => (float[] n) { n = Neg(x) }>(has)
    }"""
    x = random(4)
    check(parse(text), {"x": x, "bias": random(4, seed=1)}, {"x": x, "bias": None}, {"x": x}, {"x": x, "bias": x})


def test_a_sequence_that_enters_or_leaves_the_model_stays_on_the_cpu():
    text = """(float[N] x, seq(float[]) given) => (seq(float[]) longer, float[] y) {
        t = Tanh(x)  longer = SequenceInsert(given, t)  joined = ConcatFromSequence<axis = 0>(longer)  y = Neg(joined)
    }"""
    session = vulkan_session(parse(text), on_cpu={"SequenceInsert", "ConcatFromSequence"})
    longer, y = session.run(None, {"x": random(3), "given": [random(2)]})
    assert_close(y, -np.concatenate([random(2), np.tanh(random(3))]))
    assert len(longer) == 2
    with pytest.raises(RuntimeError, match='"both" is a sequence'):
        alone.Session(parse("(float[N] x) => (seq(float[]) both) { both = SequenceConstruct(x, x) }"))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SequenceAt(s, two)", "SequenceAt node: position 2 is out of range for a sequence of 2"),
        ("e = SequenceEmpty()  t = SequenceErase(e)  y = SequenceAt(t, two)", "out of range for a sequence of 0"),
        ("e = SequenceEmpty()  y = ConcatFromSequence<axis = 0>(e)", "its sequence is empty"),
        ("y = ConcatFromSequence<axis = 2>(s)", "axis 2 is out of range for rank 2"),
        ("y = ConcatFromSequence<axis = 0>(s)", r"\[2, 3\] and \[3, 2\] do not fit together"),
        ("p = SplitToSequence<axis = 1>(x, bad)  y = ConcatFromSequence<axis = 0>(p)", "has a negative size"),
        ("p = SplitToSequence(x)  y = SequenceAt(p, two)", "position 2 is out of range for a sequence of 2"),
        ("y = SequenceAt(x, two)", "its input is not a sequence"),
        ("y = Neg(s)", "Neg node: it reads a sequence"),
        ("y = Identity(s)", 'output "y" is a sequence'),
        ("n = SequenceConstruct(s)  y = SequenceAt(n, two)", "cannot hold a sequence"),
        ("o = Optional<type = float>()  y = OptionalGetElement(o)", "its input is empty"),
    ],
)
def test_misuse_names_the_node_and_the_cause(nodes, message):
    text = f"(float[2, 3] x) => (float[] y) {{ u = Transpose(x)  s = SequenceConstruct(x, u)  {nodes} }}"
    with pytest.raises(RuntimeError, match=message):
        alone.Session(parse(text, two=i64(2), bad=i64([4, -1]))).run({"x": random(2, 3)})


def test_a_loop_that_gives_its_sequence_to_the_caller_says_that_it_is_on_the_cpu(capfd):
    model = appending(GROWING)
    model.graph.output.append(helper.make_tensor_sequence_value_info("all", TensorProto.FLOAT, None))
    vk.register()
    session = ort.InferenceSession(model.SerializeToString(), providers=[vk.get_ep_name()])
    assert len(session.run(["all"], {"x": random(2, 4, 3), "n": i64(3)})[0]) == 3
    assert 'Loop node runs on the CPU with its whole body, as "all"' in capfd.readouterr().err
