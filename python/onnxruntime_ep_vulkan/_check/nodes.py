"""Runs each node on vonnx, on the CPU provider's values of its inputs.

The graph is cut at every edge, so that one session serves many nodes and none sees another's error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, TensorProto

from . import graphs
from .cpu import Cpu, Step, rounded
from .distance import distance, rounding, shaken, tolerance, worst_element
from .gpu import Gpu, RunError
from .model import Array, CheckError, Value, passable

# A session ends at either, which bounds the memory that a large model takes.
_BATCH_NODES, _BATCH_BYTES = 256, 128 << 20
# These make no rounding error of their own, so they have no excuse, however their inputs lie.
_EXACT = {"Cast", "CastLike", "Ceil", "Floor", "Max", "Min", "Mod", "Round", "Sign", "TopK"}
# How many times the effect of rounding an error may be, and still be put down to it.
MARGIN = 8


@dataclass
class Fault:
    node: NodeProto
    inputs: str
    problem: str


@dataclass
class Findings:
    compared: int = 0
    faults: list[Fault] = field(default_factory=list)
    # Nodes beyond the tolerance whose result on the CPU moves as far when their inputs are rounded.
    sensitive: list[NodeProto] = field(default_factory=list)
    # The largest error of each node that agrees, by its first output.
    errors: dict[str, float] = field(default_factory=dict)
    worst: tuple[float, NodeProto] | None = None
    first_overflow: NodeProto | None = None


def compare(cpu: Cpu, gpu: Gpu) -> Findings:
    findings = Findings()

    def settle(node: NodeProto, value: Value) -> Value:
        narrow = rounded(node, value)
        if findings.first_overflow is None and rounding(value) and narrow.data.dtype != value.data.dtype:
            overflows = (np.isinf(narrow.data) & np.isfinite(value.data)).any()
            findings.first_overflow = node if overflows else None
        return narrow

    for batch in _batches(cpu.walk(settle)):
        for step, outcome in _run(cpu, gpu, batch):
            findings.compared += 1
            _judge(cpu, step, outcome, findings)
    return findings


def _batches(steps: Iterator[Step]) -> Iterator[list[Step]]:
    batch: list[Step] = []
    size = 0
    for step in steps:
        values = [*step.inputs.values(), *step.outputs.values()]
        if step.is_random or not all(value.is_tensor and value.dtype != object for value in values):
            continue
        batch.append(step)
        size += sum(value.data.nbytes for value in values)
        if len(batch) == _BATCH_NODES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _run(cpu: Cpu, gpu: Gpu, batch: Sequence[Step]) -> list[tuple[Step, list[Array] | RunError]]:
    """Leaves out the nodes that vonnx declines."""
    nodes = [graphs.copied(step.node) for step in batch]
    for index, node in enumerate(nodes):
        node.name = str(index)
        node.output[:] = [name and f"{name}:vonnx" for name in node.output]
    read = {name: value for step in batch for name, value in step.inputs.items()}
    fed = {name: value for name, value in read.items() if name not in cpu.constants}
    # Weights stay constant, because vonnx lays them out for its kernels.
    constants: dict[str, TensorProto] = {
        name: cpu.model.loaded(cpu.constants[name]) for name in read if name not in fed
    }
    outputs = {f"{name}:vonnx": value.type for step in batch for name, value in step.outputs.items()}
    part = cpu.model.part(nodes, {name: value.type for name, value in fed.items()}, constants, outputs)
    feed = {declared.name: passable(value) for declared, value in zip(part.graph.input, fed.values(), strict=True)}
    try:
        result = gpu.run(part, feed, optimise=False)
    except RunError as error:
        if len(batch) == 1:
            return [(batch[0], error)]
        return _run(cpu, gpu, batch[: len(batch) // 2]) + _run(cpu, gpu, batch[len(batch) // 2 :])
    arrays, declined = iter(result.outputs), {name for _, name in result.on_cpu}
    results = [(step, [next(arrays) for _ in step.outputs]) for step in batch]
    return [pair for index, pair in enumerate(results) if str(index) not in declined]


def _judge(cpu: Cpu, step: Step, outcome: list[Array] | RunError, findings: Findings) -> None:
    def blame(problem: str) -> None:
        findings.faults.append(Fault(step.node, ", ".join(map(str, step.inputs.values())), problem))

    if isinstance(outcome, RunError):
        return blame(f"it fails: {outcome}")
    largest, is_sensitive = 0.0, False
    for got, (name, want) in zip(outcome, step.outputs.items(), strict=True):
        error = distance(got, want.data)
        if error > tolerance(want):
            if not _is_rounding(cpu, step, name, got, error):
                size = f"is off by {error:.1e}" if rounding(want) and np.isfinite(error) else "differs"
                return blame(f'"{name}" {size}: {worst_element(got, want.data)}')
            is_sensitive = True
        largest = max(largest, error)
    findings.errors[graphs.writes(step.node)[0]] = largest
    if is_sensitive:
        findings.sensitive.append(step.node)
    elif largest > (findings.worst[0] if findings.worst else 0):
        findings.worst = (largest, step.node)


def _is_rounding(cpu: Cpu, step: Step, name: str, got: Array, error: float) -> bool:
    """Whether rounding within the node explains its error, as in a sum that cancels or the sine of a large angle."""
    want, operator = step.outputs[name], step.node.op_type
    if not np.isfinite(error) or operator in _EXACT:
        return False
    if not rounding(want):
        # A quantiser may round the other way where a number lies halfway between two steps, which few do.
        quantises = operator.endswith("QuantizeLinear") or operator.startswith(("QLinear", "QGemm"))
        gaps = np.abs(got.astype(np.float64) - want.data.astype(np.float64))
        return quantises and bool(gaps.max() <= 1 and gaps.sum() <= max(1, gaps.size / 100))
    # The CPU provider's sigmoid is only this near the truth, however small the result.
    if operator == "Sigmoid" and np.abs(got.astype(np.float64) - want.data.astype(np.float64)).max() <= 3e-7:
        return True
    generator = np.random.default_rng(0)
    for _ in range(4):
        inputs = {
            source: shaken(value, rounding(value), generator) if rounding(value) else value
            for source, value in step.inputs.items()
        }
        try:
            effect = distance(rounded(step.node, cpu.run(step.node, inputs)[name]).data, want.data)
        except CheckError:
            continue
        if error <= MARGIN * effect < np.inf:
            return True
    return False
