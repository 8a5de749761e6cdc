"""`vonnx check`: what it blames, and what it excuses."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime_ep_vulkan._check.command import check
from onnxruntime_ep_vulkan._check.distance import distance
from onnxruntime_ep_vulkan._check.gpu import Gpu
from onnxruntime_ep_vulkan._check.model import Model

from command import call, fails, field
from harness import parse, random

LAYERS = """(float[N, 6] x) => (float[N, 3] y) {
    [first] h = MatMul(x, w1)  [bend] t = Tanh(h)  [second] p = MatMul(t, w2)  [last] y = Softmax(p)
}"""
WEIGHTS = {"w1": random(6, 400), "w2": random(400, 3) / 20}
# 3 ** 39 fits in an int64. The CPU provider goes through a double, and loses the last digits.
POWER = {"base": np.array([2, 3]), "power": np.array([4, 39])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(model, feed, *flags, code=0, **saving):
    onnx.save(model, "model.onnx", **saving)
    np.savez("inputs.npz", **feed)
    done = call("check", "model.onnx", "-i", "inputs.npz", *flags)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def test_a_model_agrees_on_made_up_inputs_with_the_sessions_flags():
    flags = ["-d", "N=7", "--tier=portable", "--streams=2", "--allocator=bucketized", "--no-fusion", "--force-staging"]
    printed = report(parse(LAYERS, **WEIGHTS), {}, *flags, save_as_external_data=True)
    assert field(printed, "Device").endswith("portable tier")
    assert field(printed, "Inputs") == "x: float32[7, 6]"
    assert field(printed, "Nodes").startswith("4 of 4 agree")
    assert (field(printed, "On the CPU"), field(printed, "Verdict")) == ("no node", "agrees")


def test_only_the_node_that_disagrees_is_named_among_hundreds():
    chain = "  ".join(f"v{index + 1} = Neg(v{index})" for index in range(300))
    text = f"""(int64[2] v0, int64[2] power) => (int64[2] y) {{
        {chain}  [raise] big = Pow(v300, power)  [after] y = Sub(big, power)
    }}"""
    printed = report(parse(text), {"v0": POWER["base"], "power": POWER["power"]}, code=1)
    assert field(printed, "Nodes").startswith("301 of 302 agree")
    assert f"element [1] is {3**39} on vonnx and {int(3.0**39)} on the CPU" in printed
    assert field(printed, "Verdict") == 'disagrees: the first wrong node is Pow "raise"'


@pytest.mark.parametrize(("flag", "code"), [(True, 1), (False, 0)])
def test_it_looks_into_the_branch_that_is_taken(flag, code):
    text = """(bool flag, int64[2] base, int64[2] power) => (int64[2] y) {
        y = If(flag) <
            then_branch = yes () => (int64[2] z) { [inner] z = Pow(base, power) },
            else_branch = no () => (int64[2] z) { one = Constant<value_int = 1>()  z = Add(base, one) }
        >
    }"""
    verdict = field(report(parse(text), POWER | {"flag": np.array(flag)}, code=code), "Verdict")
    assert verdict.endswith('Pow "inner"' if flag else "agrees")


def test_a_model_that_amplifies_rounding_agrees_node_by_node():
    text = """(float[8, 400] x) => (float[8, 50] y) {
        p = MatMul(x, w)  q = Exp(p)  r = Mul(q, big)  y = Mod<fmod=1>(r, one)
    }"""
    model = parse(text, w=random(400, 50) / 40, big=np.float32(1e5), one=np.float32(1))
    printed = report(model, {"x": random(8, 400)})
    assert "beyond 1e-05" in field(printed, "Output")
    assert field(printed, "Verdict").endswith("amplifies rounding")


def test_a_sum_that_cancels_is_no_fault():
    half = random(5000) * 1000
    x = np.concatenate([half, -half[::-1], [1]], dtype=np.float32)
    printed = report(parse("(float[N] x) => (float[1] y) { y = ReduceSum(x) }"), {"x": x})
    assert field(printed, "Sensitive").startswith("ReduceSum")


def test_the_cpus_coarse_sigmoid_is_not_held_against_vonnx():
    printed = report(parse("(float[1] x) => (float[1] y) { y = Sigmoid(x) }"), {"x": np.float32([-9.7])})
    assert field(printed, "Sensitive").startswith("Sigmoid")


@pytest.mark.parametrize(("name", "code", "limit"), [("float16", 10, "3e-03"), ("bfloat16", 16, "2e-02")])
def test_narrow_floats_are_judged_against_f32_arithmetic(name, code, limit):
    text = f"""(float[3, 500] x) => (float[3, 1] y) {{
        narrow = Cast<to={code}>(x)  product = Mul(narrow, w)  sums = ReduceSum(product, axes)  y = Cast<to=1>(sums)
    }}"""
    model = parse(text, w=random(500, low=0, high=1).astype(name), axes=np.array([1]))
    printed = report(model, {"x": random(3, 500, low=0, high=1)})
    assert field(printed, "Output").endswith(f"within {limit}")
    assert field(printed, "Nodes").startswith("4 of 4 agree")


def test_a_model_that_overflows_f16_is_told_where():
    text = "(float16[2] x) => (float16[2] y, float16[2] z) { [grow] y = Exp(x)  z = Log(y) }"
    printed = report(parse(text), {"x": np.float16([1, 20])}, code=1)
    assert field(printed, "Verdict").endswith('overflows its narrow floats, first at Exp "grow"')


def test_random_nodes_draw_once_for_both_sides():
    text = "(float[N, 400] x) => (float[N, 3] y) { noise = RandomNormalLike(x)  s = Add(x, noise)  y = MatMul(s, w2) }"
    printed = report(parse(text, w2=WEIGHTS["w2"]), {"x": random(4, 400)}, save_as_external_data=True)
    assert field(printed, "Random").startswith("RandomNormalLike: not compared")
    assert (field(printed, "Nodes")[:6], field(printed, "Verdict")) == ("2 of 2", "agrees")


def test_nodes_on_the_cpu_are_listed_and_not_counted():
    text = """(float[4] x) => (float[4] y, seq(float) both) {
        e = Exp(x)  b = ai.onnx.ml.Binarizer<threshold = 1.0>(e)  y = Add(b, x)  both = SequenceConstruct(e, y)
    }"""
    printed = report(parse(text), {"x": random(4)})
    assert field(printed, "On the CPU").startswith("Binarizer, SequenceConstruct: not compared")
    assert (field(printed, "Nodes")[:6], field(printed, "Verdict")) == ("2 of 2", "agrees")


def test_loops_functions_4_bit_types_and_unsorted_nodes():
    text = """(float[4] x, int64 turns) => (float[4] y) {
        y = Loop(turns, , start) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t) {
            on = Identity(go)  t = Add(s, x)
        }>
        start = local.Coarse(x, scale)
    }"""
    model = parse(text, scale=np.float32(0.3))
    function = """<domain: "local", opset_import: ["": 21]> Coarse (v, scale) => (w) {
        q = QuantizeLinear<output_dtype = 22>(v, scale)  w = DequantizeLinear(q, scale)
    }"""
    model.functions.append(onnx.parser.parse_function(function))
    model.opset_import.add(domain="local", version=1)
    printed = report(model, {"x": random(4), "turns": np.array(3)})
    assert (field(printed, "Nodes")[:6], field(printed, "Verdict")) == ("3 of 3", "agrees")


class FaultyGpu(Gpu):
    """vonnx, but for a 1% error in a Tanh's result wherever `strikes` says."""

    def __init__(self, strikes):
        super().__init__({}, Path())
        self.strikes = strikes

    def run(self, model, feed, *, optimise, fuse=True):
        model = onnx.load(model) if isinstance(model, Path) else model
        made = {name for node in model.graph.node for name in node.output}
        nodes = []
        for node in model.graph.node:
            nodes.append(node)
            if node.op_type == "Tanh" and self.strikes(is_fused=fuse and node.input[0] in made):
                result, node.output[0] = node.output[0], "right"
                nodes.append(onnx.helper.make_node("LeakyRelu", ["right"], [result], alpha=0.99))
        model.graph.CopyFrom(
            onnx.helper.make_graph(nodes, "faulty", model.graph.input, model.graph.output, model.graph.initializer)
        )
        return super().run(model, feed, optimise=optimise, fuse=fuse)


@pytest.mark.parametrize(
    ("strikes", "verdict"),
    [(lambda is_fused: True, 'the first wrong node is Tanh "bend"'), (lambda is_fused: is_fused, "only with fusion")],
    ids=["always", "fused"],
)
def test_a_small_fault_is_not_put_down_to_rounding(strikes, verdict, capsys):
    onnx.save(parse(LAYERS, **WEIGHTS), "model.onnx")
    assert not check(Model(Path("model.onnx")), {"x": random(5, 6)}, FaultyGpu(strikes))
    printed = capsys.readouterr().out
    assert field(printed, "First wrong").startswith('Tanh "bend"')
    assert verdict in field(printed, "Verdict")


@pytest.mark.parametrize(
    ("got", "want", "expected"),
    [
        ([3, 5], [3, 4], 0.2),
        ([-3e38, 3, 5], [-3e38, 3, 4], 0.2),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 1], 0),
        ([0, 1], [np.nan, 1], np.inf),
        ([np.nan, 1], [0, 1], np.inf),
        ([1], [0], 1),
        ([0], [1e-40], 0),
        ([1, 1], [1], np.inf),
    ],
)
def test_masks_and_nans_hide_no_error(got, want, expected):
    assert distance(np.float32(got), np.float32(want)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-i x=wide.npy", 'input "x" is float32[2, 7], but the model takes float32[N, 6]'),
        ("-i z=wide.npy", 'no input "z"'),
        ("-i x=wide.npy -i x=wide.npy", "given twice"),
        ("-d M=2", "the model names N"),
        ("--device-id 99", "99"),
    ],
)
def test_errors_say_what_was_expected(arguments, expected):
    onnx.save(parse(LAYERS, **WEIGHTS), "model.onnx")
    np.save("wide.npy", random(2, 7))
    assert expected in fails("check", "model.onnx", *arguments.split())


def test_inputs_that_the_cpu_refuses_name_the_node():
    onnx.save(parse("(int64[1] i) => (float[1] y) { [pick] y = Gather(w, i) }", w=random(1)), "model.onnx")
    assert 'the CPU provider cannot run Gather "pick"' in fails("check", "model.onnx")


def test_without_onnx_it_says_what_to_install():
    onnx.save(parse(LAYERS, **WEIGHTS), "model.onnx")
    script = (
        "import runpy, sys; sys.modules['onnx'] = None; runpy.run_module('onnxruntime_ep_vulkan', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "check", "model.onnx"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "pip install onnx" in done.stderr) == (1, True)
