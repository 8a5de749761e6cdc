"""The reference: ONNX Runtime's CPU provider, unoptimised, one node at a time, in at least f32 arithmetic."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import NodeProto, TensorProto, TypeProto

from . import graphs
from .model import Array, CheckError, Model, Value, is_foreign, passable, tensor_type

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


@dataclass
class Step:
    """A node, with the values that it read and wrote."""

    node: NodeProto
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    is_random: bool


def rounded(_: NodeProto, value: Value) -> Value:
    """The nearest value of the type that the model declares."""
    return Value(value.type, value.data.astype(value.dtype, copy=False)) if value.is_tensor else value


class Cpu:
    def __init__(self, model: Model, feed: Mapping[str, Array]) -> None:
        self.model = model
        self.feed = {name: Value.of(array) for name, array in feed.items()}
        self.constants = graphs.initializers(model.proto.graph)
        for name in feed:
            self.constants.pop(name, None)
        self._nodes = graphs.in_order(model.proto.graph.node)
        # A large model has few distinct nodes, once names are set aside.
        self._kernels: dict[tuple[bytes, ...], _Kernel] = {}
        self._draws: dict[str, Value] = {}

    def walk(self, settle: Callable[[NodeProto, Value], Value] | None = None) -> Iterator[Step]:
        """Runs the model, with each If replaced by the branch that it takes. `settle` may change each result."""
        pending = self._nodes[::-1]
        readers = Counter(name for node in pending for name in graphs.reads(node))
        live = dict(self.feed)
        while pending:
            node = pending.pop()
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
                continue
            if node.op_type == "If":
                taken = graphs.branch(node, bool(self.look_up(node.input[0], live).data.item()))
                self.constants.update(graphs.initializers(taken))
                pending += graphs.in_order(taken.node)[::-1]
                readers.update(name for inner in taken.node for name in graphs.reads(inner))
            elif graphs.writes(node):
                step = self._step(node, {name: self.look_up(name, live) for name in graphs.reads(node)})
                if settle:
                    step.outputs = {name: settle(node, value) for name, value in step.outputs.items()}
                live.update({name: value for name, value in step.outputs.items() if readers[name]})
                yield step
            for name in graphs.reads(node):
                readers[name] -= 1
                if not readers[name]:
                    live.pop(name, None)

    def values(
        self, names: Collection[str], settle: Callable[[NodeProto, Value], Value] | None = None
    ) -> dict[str, Value]:
        found = dict(self.feed)
        for step in self.walk(settle):
            found.update({name: value for name, value in step.outputs.items() if name in names})
            if all(name in found for name in names):
                break
        return {name: self.look_up(name, found) for name in names}

    def look_up(self, name: str, known: Mapping[str, Value]) -> Value:
        return known[name] if name in known else self.model.value(self.constants[name])

    def run(self, node: NodeProto, inputs: Mapping[str, Value]) -> dict[str, Value]:
        plain, names = graphs.copied(node), list(inputs)
        plain.name = ""
        # Subgraphs read by name.
        if not graphs.subgraphs(node):
            plain.input[:] = [name and f"in{names.index(name)}" for name in node.input]
            plain.output[:] = [name and f"out{index}" for index, name in enumerate(node.output)]
        kinds = dict(zip(graphs.reads(plain), (value.type for value in inputs.values()), strict=True))
        key = (plain.SerializeToString(), *(kind.SerializeToString() for kind in kinds.values()))
        # A Cast to a 4-bit type needs a newer opset than a weight of that type does.
        weights = {
            alias: self.model.loaded(self.constants[name])
            for alias, name in zip(kinds, names, strict=True)
            if name in self.constants and is_foreign(_widened(kinds[alias]))
        }
        try:
            kernel = _Kernel(self.model, plain, kinds, weights) if weights else self._kernels.get(key)
            if kernel is None:
                kernel = self._kernels[key] = _Kernel(self.model, plain, kinds, {})
            results = kernel.run(
                [value for alias, value in zip(kinds, inputs.values(), strict=True) if alias not in weights]
            )
        except Exception as error:  # ONNX Runtime's exceptions have no other base in common.
            given = ", ".join(map(str, inputs.values()))
            raise CheckError(f"the CPU provider cannot run {graphs.describe(node)} on {given}: {error}") from error
        return dict(zip(graphs.writes(node), results, strict=True))

    def _step(self, node: NodeProto, inputs: dict[str, Value]) -> Step:
        is_training = node.op_type == "Dropout" and any(node.input[2:]) and bool(inputs[node.input[2]].data)
        is_random = is_training or any(inner.op_type in RANDOM for inner in graphs.nested(node))
        outputs = self.run(node, inputs)
        if is_random:
            # Every walk, and vonnx too, is to see the same numbers.
            for name, value in outputs.items():
                key = f"{name} {value}"
                outputs[name] = self._draws.setdefault(key, rounded(node, value))
        return Step(node, inputs, outputs, is_random)


class _Kernel:
    """One node, ready to run at any shape."""

    def __init__(
        self, model: Model, node: NodeProto, inputs: dict[str, TypeProto], weights: dict[str, TensorProto]
    ) -> None:
        self._inferred = model.output_types(node, inputs)
        elements = (graphs.element(kind).elem_type for kind in inputs.values())
        self._float = next(
            (kind for kind in elements if kind in (TensorProto.FLOAT, *graphs.NARROW)), TensorProto.FLOAT
        )
        self._inputs = {name: _widened(kind) for name, kind in inputs.items() if name not in weights}
        outputs = dict(zip(graphs.writes(node), map(_widened, self._inferred), strict=True))
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        part = model.part([graphs.widened(node)], self._inputs, weights, outputs)
        self._names = [value.name for value in part.graph.input]
        self._session = ort.InferenceSession(part.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        data = (passable(Value(kind, value.data)) for kind, value in zip(self._inputs.values(), inputs, strict=True))
        results = self._session.run(None, dict(zip(self._names, data, strict=True)))
        return [self._typed(kind, result) for kind, result in zip(self._inferred, results, strict=True)]

    def _typed(self, inferred: TypeProto, result: Any) -> Value:
        if inferred.tensor_type.elem_type or not isinstance(result, np.ndarray):
            return Value(inferred, result)
        # In ONNX Runtime's own operators, a float result has the type of the first float input.
        return Value(tensor_type(self._float), result) if result.dtype == np.float32 else Value.of(result)


def _widened(kind: TypeProto) -> TypeProto:
    if graphs.element(kind).elem_type not in graphs.NARROW:
        return kind
    wide = TypeProto()
    wide.CopyFrom(kind)
    graphs.element(wide).elem_type = TensorProto.FLOAT
    return wide
