"""Runs one node test, and says how it went."""

import ctypes
import enum
import re
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
from onnx import numpy_helper
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import alone

# How ORT fails when no provider takes a node: the CPU may not, or cannot, or ORT misexpands its function.
NODE_LEFT_OVER = re.compile("explicitly disabled by the user|NOT_IMPLEMENTED|Provider type for|INVALID_GRAPH")
DECLINED_ALONE = re.compile("vonnx cannot run")
RANDOM_OPERATORS = re.compile("Random.*|Bernoulli|Multinomial")


# Tests whose expected values the specification does not call for, as docs/operators.md explains. Where vonnx misses
# those, it must agree with another oracle within the test's tolerances, and the test does not count as passed.
SETTLED_BY_CPU = re.compile(
    "test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?"
    "|test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # onnx 1.24 corrected these.
    "|test_maxunpool_export_with_output_shape|test_resize_downsample_scales_(cubic|linear)_align_corners"
)
SETTLED_BY_FLOAT64 = re.compile("test_dft_inverse(_opset19)?|test_attention_4d(_causal)?_fp16(_expanded)?")


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float
    # For an expanded function, the model with its one node.
    unexpanded: onnx.ModelProto


class Outcome(enum.StrEnum):
    PASSED = "passed"
    # ORT does not load the model, and the library passes by itself.
    PASSED_ALONE = "passed without ORT"
    # The expected values come from NumPy's generator, so only types and shapes can agree.
    RANDOM = "random"
    DISPUTED = "disputed"
    DECLINED = "declined"
    # ORT does not load the model, and the library declines it too.
    REFUSED = "refused by ORT"
    WRONG = "wrong"
    ERROR = "error"
    CRASHED = "crashed"


FAILURES = (Outcome.WRONG, Outcome.ERROR, Outcome.CRASHED)


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str = ""


def judge(case, provider_options, read_log):
    """`provider_options` is `None` for ORT's CPU provider. `read_log` gives what the process has logged."""
    try:
        session = open_session(case.model, provider_options)
    except Exception as error:  # ONNX Runtime's exceptions have no other base in common.
        log = read_log()
        reasons = re.findall(r"\] declined (.*?)(?:\x1b\[m)?$", log, re.MULTILINE)
        if reasons and NODE_LEFT_OVER.search(str(error)):
            return Verdict(Outcome.DECLINED, reasons[0])
        was_offered = re.search(r"\] took \d+ of", log) or _loads_on_cpu(case.model)
        if was_offered or provider_options is None:
            return Verdict(Outcome.ERROR if was_offered else Outcome.REFUSED, _one_line(error))
        return _judge_alone(case, provider_options)
    failure = _failure(case, lambda inputs: run_session(session, case.model, inputs), provider_options is not None)
    return failure or Verdict(Outcome.PASSED)


def _judge_alone(case, options):
    try:
        session = alone.Session(case.model, options)
    except RuntimeError as error:
        return Verdict(Outcome.REFUSED if DECLINED_ALONE.search(str(error)) else Outcome.ERROR, _one_line(error))
    return _failure(case, lambda inputs: session.run(_feeds(case.model, inputs)), True) or Verdict(Outcome.PASSED_ALONE)


def _failure(case, run, may_dispute):
    verdicts = (_compare(case, run, *data, may_dispute) for data in case.data_sets)
    return next((verdict for verdict in verdicts if verdict.outcome != Outcome.PASSED), None)


def _compare(case, run, inputs, outputs, may_dispute):
    inputs, expected = ([_as_array(value) for value in values] for values in (inputs, outputs))
    try:
        actual = run(inputs)
    except Exception as error:
        return Verdict(Outcome.ERROR, _one_line(error))
    if not (difference := _difference(case, expected, actual)):
        return Verdict(Outcome.PASSED)
    if _is_random(case) and _forms(actual) == _forms(expected):
        return Verdict(Outcome.RANDOM)
    second_opinion = _second_opinion(case, inputs, expected) if may_dispute else None
    if second_opinion is not None and not _difference(case, second_opinion, actual):
        return Verdict(Outcome.DISPUTED)
    return Verdict(Outcome.WRONG, difference)


def _second_opinion(case, inputs, expected):
    if SETTLED_BY_CPU.fullmatch(case.name):
        return run_session(open_session(case.model, None), case.model, inputs)
    if SETTLED_BY_FLOAT64.fullmatch(case.name):
        wide = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in inputs]
        exact = ReferenceEvaluator(case.unexpanded).run(None, _feeds(case.unexpanded, wide))
        return [array.astype(like.dtype) for array, like in zip(exact, expected, strict=True)]
    return None


def _difference(case, expected, actual):
    try:
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except (AssertionError, TypeError) as error:
        return _one_line(error) or "the outputs differ"
    return None


def open_session(model, provider_options):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    # Constant folding would have the CPU compute what is under test.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"]
    if provider_options is not None:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(vk.get_ep_name(), provider_options)]
    session = ort.InferenceSession(model.SerializeToString(), options, providers, enable_fallback=False)
    if provider_options is not None and session.get_providers()[0] != vk.get_ep_name():
        raise RuntimeError("the session does not use vonnx")
    return session


def _loads_on_cpu(model):
    try:
        open_session(model, None)
    except Exception:
        return False
    return True


def _as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def _feeds(model, inputs):
    return {declared.name: value for declared, value in zip(model.graph.input, inputs, strict=True)}


def run_session(session, model, inputs):
    feeds = _feeds(model, inputs)
    kinds = {value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]}
    if kinds & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}:
        return session.run(None, feeds)
    # `run` takes only NumPy's own types, so tensors go in and out as bytes.
    results = session.run_with_ort_values(None, {name: _to_ort(array) for name, array in feeds.items()})
    return [_from_ort(result) for result in results]


def _to_ort(array):
    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    if data := tensor.raw_data:
        assert len(data) == value.tensor_size_in_bytes()
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _from_ort(value):
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data))


def _is_random(case):
    is_dropping = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    return is_dropping or any(RANDOM_OPERATORS.fullmatch(node.op_type) for node in case.model.graph.node)


def _forms(arrays):
    return [(array.dtype, array.shape) for array in arrays]


def _one_line(error):
    return " ".join(str(error).split())
