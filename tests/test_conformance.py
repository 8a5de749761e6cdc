"""ONNX's node tests, and the runner's ability to notice what is wrong."""

import os

import numpy as np

import node_tests
from conformance.judge import Case, Outcome
from conformance.workers import judge_all
from harness import parse


def test_the_node_tests_pass():
    assert node_tests.main([]) == 0


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (3,)


def case(name, node, inputs, expected, opset=21):
    model = parse(f"(float[2] x, int64[2] i) => (float[2] y) {{ y = {node} }}")
    model.opset_import[0].version = opset
    return Case(name, model, [(inputs, [expected])], 1e-3, 1e-7, model)


def test_the_runner_tells_outcomes_apart_and_survives_a_crash():
    x, i = np.array([1, -2], np.float32), np.array([0, 2])
    cases = {
        Outcome.CRASHED: case("crash", "Neg(x)", Fatal(), x),
        Outcome.PASSED: case("right", "Neg(x)", [x, i], -x),
        Outcome.WRONG: case("slightly off", "Neg(x)", [x, i], -x * 1.002),
        Outcome.ERROR: case("bad index", "Gather(x, i)", [x, i], x),
        Outcome.DECLINED: case("other domain", "ai.onnx.ml.Binarizer(x)", [x, i], x),
        Outcome.PASSED_ALONE: case("new", "Expm1(x)", [x, i], np.expm1(x), opset=29),
        Outcome.REFUSED: case("too new", "Neg(x)", [x, i], -x, opset=999),
    }
    verdicts = dict(judge_all(cases.values(), {}, jobs=1))
    assert [verdict.outcome for verdict in verdicts.values()] == list(cases)
    assert "exit code 3" in verdicts["crash"].detail
    assert "vonnx has no operator Binarizer" in verdicts["other domain"].detail
