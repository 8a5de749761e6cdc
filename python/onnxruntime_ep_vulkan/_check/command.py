"""The report of `vonnx check`, and its verdict."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from onnx import NodeProto

from . import nodes
from .cpu import Cpu
from .gpu import Gpu, RunError
from .graphs import describe
from .model import Array, CheckError, Model, Value
from .whole import Cause, Comparison, Whole

_LISTED = 5
_CAUSES = {
    Cause.FUSION: "the fault shows only with fusion, so the option fusion=0 or --no-fusion avoids it",
    Cause.OPTIMISER: "the fault shows only after ONNX Runtime's optimiser, so ORT_DISABLE_ALL avoids it",
    Cause.UNKNOWN: "the fault shows only when nodes run together",
}


def main(request: bytes) -> int:
    """`request` is a line of JSON, and then each input's bytes."""
    offset = request.index(b"\n") + 1
    header, feed = json.loads(request[:offset]), {}
    path = Path(header["model"])
    options = {key: str(value) for key, value in header["options"].items() if value is not None}
    try:
        for entry in header["inputs"]:
            name, shape = entry["name"], entry["shape"]
            if name in feed:
                raise CheckError(f'input "{name}" is given twice')
            feed[name] = np.frombuffer(request, entry["dtype"], math.prod(shape), offset).reshape(shape).copy()
            offset += feed[name].nbytes
        halved = Gpu(options, path.parent) if options["precision"] == "f16" else None
        return 0 if check(Model(path), feed, Gpu(options | {"precision": "model"}, path.parent), halved) else 1
    except CheckError as error:
        print(f"error: {_printable(str(error))}", file=sys.stderr)
        return 1


def check(model: Model, feed: Mapping[str, Array], gpu: Gpu, halved: Gpu | None = None) -> bool:
    """Prints the report, and returns whether the model agrees. The report also says what it costs to use `halved`."""
    model.check_inputs(feed)
    _row("Device", gpu.describe())
    _row("Inputs", _listed([f"{name}: {Value.of(array)}" for name, array in feed.items()]) or "none")
    # Overflow and NaNs are among the things that are looked for.
    with np.errstate(all="ignore"):
        whole = Whole(Cpu(model, feed), gpu)
        try:
            found = whole.compare()
            _report_outputs(whole, found)
        except RunError as error:
            found = None
            _row("Outputs", f"the run fails: {error}")
        if whole.random:
            _row("Random", f"{_tally(whole.random)}: not compared; both sides go on with the CPU's numbers")
        findings = nodes.compare(whole.cpu, gpu)
        _report_nodes(findings)
        agrees, verdict = _verdict(whole, found, findings)
        if halved and found and not _report_half_precision(Whole(whole.cpu, halved)) and agrees:
            agrees, verdict = False, "agrees as it is, but not in f16: use precision=model"
    _row("Verdict", verdict)
    return agrees


def _verdict(whole: Whole, found: Comparison | None, findings: nodes.Findings) -> tuple[bool, str]:
    outputs_agree = found is not None and found.is_within(whole.tolerances)
    if findings.faults:
        aside = ", though on these inputs that does not reach the outputs" if outputs_agree else ""
        return False, f"disagrees: the first wrong node is {describe(findings.faults[0].node)}{aside}"
    if outputs_agree:
        return True, "agrees"
    if found and found.has_overflowed and findings.first_overflow:
        return False, f"disagrees: the model overflows its narrow floats, first at {describe(findings.first_overflow)}"
    limits = whole.tolerances
    if found:
        effects = whole.rounding_effects(findings.errors, found)
        limits = whole.limits(effects)
        name = max(found.errors, key=lambda name: (found.errors[name] > limits[name], found.errors[name]))
        _row("Rounding", f"on the CPU alone, errors like these nodes' leave {name} {_off(effects[name])}")
        if found.is_within(limits):
            return True, "agrees node by node; the outputs differ because the model amplifies rounding"
    if culprit := whole.first_wrong(limits):
        _row("First wrong", f"{describe(culprit)}, when it runs with the nodes before it")
    return False, f"disagrees: each node is right alone, and {_CAUSES[whole.cause(limits)]}"


def _report_outputs(whole: Whole, found: Comparison) -> None:
    names = list(found.errors)
    if len(names) > _LISTED:
        names.sort(key=lambda name: (found.errors[name] <= whole.tolerances[name], -found.errors[name]))
    for name in names[:_LISTED]:
        error, limit = found.errors[name], whole.tolerances[name]
        measure = f"{_off(error)}, {'within' if error <= limit else 'beyond'} {limit:.0e}"
        if not limit and 0 < error < math.inf:
            measure = f"{error:.2%} of the elements differ"
        _row("Output", f"{name}: {whole.expected[name]}, {measure if 0 < error < math.inf else _off(error)}")
    if len(names) > _LISTED:
        _row("", f"and {len(names) - _LISTED} more, none worse")
    declined = _counted(operator for operator, _ in found.on_cpu)
    _row("On the CPU", f"{declined}: not compared; `vonnx explain` says why" if declined else "no node")


def _report_half_precision(whole: Whole) -> bool:
    """Returns whether the outputs keep their shapes and stay finite. The user judges the error."""
    try:
        errors = whole.compare().errors
    except RunError as error:
        _row("In f16", f"the run fails: {error}")
        return False
    for name in sorted(errors, key=lambda name: -errors[name])[:_LISTED]:
        _row("In f16", f"{name}: {_off(errors[name])}")
    return all(map(math.isfinite, errors.values()))


def _report_nodes(findings: nodes.Findings) -> None:
    summary = f"{findings.compared - len(findings.faults)} of {findings.compared} agree on identical inputs"
    if findings.worst:
        summary += f"; the furthest is {describe(findings.worst[1])}, {_off(findings.worst[0])}"
    _row("Nodes", summary)
    if findings.sensitive:
        _row("Sensitive", f"{_tally(findings.sensitive)}: beyond the tolerance, but no further than rounding explains")
    if findings.faults:
        first, *others = findings.faults
        _row("First wrong", f"{describe(first.node)}, given {first.inputs or 'nothing'}")
        _row("", first.problem)
        if others:
            _row("Also wrong", _tally(fault.node for fault in others))


def _off(error: float) -> str:
    if math.isinf(error):
        return "with another shape, or other infinities or NaNs"
    return f"off by {error:.1e}" if error else "equal"


def _tally(found: Iterable[NodeProto]) -> str:
    return _counted(node.op_type for node in found)


def _counted(operators: Iterable[str]) -> str:
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in Counter(operators).items())


def _listed(parts: list[str]) -> str:
    return ", ".join(parts[:_LISTED]) + (f" and {len(parts) - _LISTED} more" if len(parts) > _LISTED else "")


def _printable(text: str) -> str:
    """Names come from files, so their control characters must not reach the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.splitlines()))


def _row(label: str, text: str) -> None:
    print(f"{label:<11}  {_printable(text)}", flush=True)
