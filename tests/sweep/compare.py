"""Turns a generator's cases into a model, and compares vonnx with the CPU provider on it."""

import dataclasses
import itertools

import numpy as np
import onnx
import onnxruntime_ep_vulkan as vk
from onnx import helper, numpy_helper

from conformance.judge import open_session, run_session
from harness import OPSET, make_model

from .draw import BF16, F32, F64, GENERATORS, Case, Draw, code, is_float

# How many of an operator's cases in a row the CPU provider may refuse.
ATTEMPTS = 60
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}


@dataclasses.dataclass
class Trial:
    """One node, with the inputs and the right outputs of each run."""

    case: Case
    model: onnx.ModelProto
    runs: list


def draw_trial(domain, op, seed):
    """The first of the seed's cases that the CPU provider runs."""
    for attempt in range(ATTEMPTS):
        draws = [Draw(domain, op, [*seed, attempt], variant) for variant in range(3)]
        cases = [GENERATORS[domain, op](draw) for draw in draws]
        # Either shapes are declared and some inputs are constants, or all is open and the session runs at other sizes.
        is_fixed = draws[0].chance()
        constants = [is_fixed and draws[0].chance(0.6 if at else 0.2) for at in range(len(cases[0].inputs))]
        constants = [constants[cases[0].alike[0] if at in cases[0].alike else at] for at in range(len(constants))]
        cases = cases[:1] if is_fixed else [case for case in cases if _form(case) == _form(cases[0])]
        runs, refusal = [], None
        for case in cases:
            try:
                runs.append((_fed(case, constants), _expected(case, constants, is_fixed)))
            except RefusedError as error:
                refusal = error
        if runs:
            types = [code(output.dtype) for output in runs[0][1]]
            return Trial(cases[0], _model(cases[0], constants, is_fixed, types), runs)
    raise refusal


class RefusedError(Exception):
    """The CPU provider does not run a case."""


def _form(case):
    return repr((case.attributes, case.outputs, [x if x is None else x.dtype for x in case.inputs]))


def _fed(case, constants):
    return [x for x, is_constant in zip(case.inputs, constants, strict=True) if x is not None and not is_constant]


def _model(case, constants, is_fixed, types=()):
    names = ["" if x is None else f"x{at}" for at, x in enumerate(case.inputs)]
    results = [f"y{at}" if is_asked else "" for at, is_asked in enumerate(case.outputs)]
    node = helper.make_node(case.op, names, results, domain=case.domain, **case.attributes)
    graph = helper.make_graph([node], case.op, [], [])
    for name, x, is_constant in zip(names, case.inputs, constants, strict=True):
        if name and is_constant:
            graph.initializer.append(numpy_helper.from_array(x, name))
        elif name:
            graph.input.append(helper.make_tensor_value_info(name, code(x.dtype), x.shape if is_fixed else None))
    for name, kind in itertools.zip_longest(filter(None, results), types):
        graph.output.append(helper.make_tensor_value_info(name, kind, None) if kind else onnx.ValueInfoProto(name=name))
    return make_model(graph, OPSET if case.domain else case.opset)


def _expected(case, constants, is_fixed):
    if case.reference:
        return [np.asarray(output) for output in case.reference(_on_cpu)]
    try:
        model = _model(case, constants, is_fixed)
        return run_session(open_session(model, None), model, _fed(case, constants))
    except Exception as error:  # ONNX Runtime's exceptions have no other base in common.
        dtypes = [x.dtype for x in case.inputs if x is not None]
        if "NOT_IMPLEMENTED" not in str(error) or BF16 not in dtypes or F32 in dtypes:
            raise RefusedError(str(error)) from None
    # The CPU provider has few kernels for bfloat16, so those for float32 stand in.
    wide = [x.astype(F32) if x is not None and x.dtype == BF16 else x for x in case.inputs]
    outputs = _expected(dataclasses.replace(case, inputs=wide), constants, is_fixed)
    model = onnx.shape_inference.infer_shapes(_model(case, constants, is_fixed))
    is_narrow = [output.type.tensor_type.elem_type in (0, code(BF16)) for output in model.graph.output]
    return [x.astype(BF16) if x.dtype == F32 and narrow else x for x, narrow in zip(outputs, is_narrow, strict=True)]


def _on_cpu(op, inputs, domain="", **attributes):
    return _expected(Case(domain, op, OPSET, inputs, attributes, [True]), [False] * len(inputs), False)[0]


def check(trial):
    """Fails unless vonnx takes the node, and gives the right outputs in every run."""
    vk.register()
    session = open_session(trial.model, {})
    for inputs, expected in trial.runs:
        try:
            _compare(trial.case, run_session(session, trial.model, inputs), expected)
        except Exception as error:
            shown = (f"{x.dtype}{list(x.shape)} {np.array2string(x.ravel(), threshold=24)}" for x in inputs)
            error.add_note(
                "\n".join([f"opset {trial.case.opset}", onnx.printer.to_text(trial.model.graph)[:1500], *shown])
            )
            raise


def _compare(case, actual, expected):
    found, wanted = ([(x.dtype.name, x.shape) for x in outputs] for outputs in (actual, expected))
    assert found == wanted, f"the outputs are {found}, but should be {wanted}"
    if case.accepts:
        return case.accepts(actual, expected)
    for at, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if not is_float(wanted.dtype):
            np.testing.assert_array_equal(found, wanted, err_msg=f"output {at}")
            continue
        # Inputs are of size 1, and so is the rounding error of a sum that cancels.
        types = [x.dtype.name for x in [wanted, *case.inputs[:1]] if x is not None]
        tolerance = max(case.tolerance or 0, *(TOLERANCES.get(name, 0) for name in types))
        np.testing.assert_allclose(found.astype(F64), wanted.astype(F64), tolerance, tolerance, err_msg=f"output {at}")
    return None
