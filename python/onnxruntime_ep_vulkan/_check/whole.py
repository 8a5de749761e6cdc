"""Runs the model whole, and where its outputs differ though no node does, finds out why."""

import bisect
import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto

from . import graphs
from .cpu import Cpu, rounded
from .distance import distance, rounding, shaken, tolerance
from .gpu import Gpu, Result, RunError
from .model import CheckError, Value, is_foreign, passable
from .nodes import MARGIN

# Alone these are exact, but fused they may round otherwise.
_ARITHMETIC = {"Add", "Div", "Mul", "Sub"}


class Cause(enum.Enum):
    FUSION = enum.auto()
    OPTIMISER = enum.auto()
    UNKNOWN = enum.auto()


@dataclass
class Comparison:
    errors: dict[str, float]
    on_cpu: list[tuple[str, str]]
    has_overflowed: bool

    def is_within(self, limits: Mapping[str, float]) -> bool:
        return all(error <= limits[name] for name, error in self.errors.items())


class Whole:
    def __init__(self, cpu: Cpu, gpu: Gpu) -> None:
        self.cpu, self.gpu = cpu, gpu
        self.nodes: list[NodeProto] = []
        self.random: list[NodeProto] = []
        # The model's inputs, and the numbers that its random nodes drew on the CPU.
        self._given = dict(cpu.feed)
        found, narrowest = dict(cpu.feed), 0.0
        for step in cpu.walk():
            (self.random if step.is_random else self.nodes).append(step.node)
            self._given.update(step.outputs if step.is_random else {})
            found.update({name: value for name, value in step.outputs.items() if name in cpu.model.outputs})
            narrowest = max([narrowest, *map(tolerance, step.outputs.values())])
        self._narrowest = narrowest
        self.expected = {name: cpu.look_up(name, found) for name in cpu.model.outputs}
        self.tolerances = {name: self._tolerance(value) for name, value in self.expected.items()}

    def _tolerance(self, value: Value) -> float:
        """An f32 result of f16 arithmetic is held to f16's tolerance."""
        return max(tolerance(value), self._narrowest) if tolerance(value) or not value.is_tensor else 0.0

    def compare(self, *, optimise: bool = True, fuse: bool = True) -> Comparison:
        values = [*self._given.values(), *self.expected.values()]
        if self.random or any(is_foreign(value.type) for value in values):
            return self._compare_part(self.nodes, self.expected, optimise=optimise, fuse=fuse)
        feed = {name: value.data for name, value in self.cpu.feed.items()}
        result = self.gpu.run(self.cpu.model.path, feed, optimise=optimise, fuse=fuse)
        return _measure(result, [output.name for output in self.cpu.model.proto.graph.output], self.expected)

    def _compare_part(
        self, nodes: list[NodeProto], expected: Mapping[str, Value], *, optimise: bool = True, fuse: bool = True
    ) -> Comparison:
        read = {*expected, *(name for node in nodes for name in graphs.reads(node))}
        constants: dict[str, TensorProto] = {
            name: tensor for name, tensor in self.cpu.constants.items() if name in read
        }
        inputs = {name: value.type for name, value in self._given.items()}
        part = self.cpu.model.part(nodes, inputs, constants, {name: value.type for name, value in expected.items()})
        feed = {
            value.name: passable(given) for value, given in zip(part.graph.input, self._given.values(), strict=True)
        }
        return _measure(self.gpu.run(part, feed, optimise=optimise, fuse=fuse), list(expected), expected)

    def rounding_effects(self, node_errors: Mapping[str, float], found: Comparison) -> dict[str, float]:
        """How far each output moves on the CPU, when each node's result is shaken by as much as vonnx's differs."""
        generator = np.random.default_rng(0)
        effects = dict.fromkeys(self.expected, 0.0)

        def settle(strength: int, node: NodeProto, value: Value) -> Value:
            error = node_errors.get(graphs.writes(node)[0], 0.0)
            # Whole numbers are sizes and indices, and every provider gets them exactly.
            is_float = rounding(value) and value.data.dtype.kind == "f"
            if is_float and (error or (node.op_type in _ARITHMETIC and (value.data % 1).any())):
                value = shaken(value, strength * max(error, np.finfo(value.data.dtype).eps / 2), generator)
            return rounded(node, value)

        # One number that crosses a threshold can make all the difference, and one trial may have none.
        for strength in (1, 1, 2, 2, 4):
            try:
                moved = self.cpu.values(self.expected, functools.partial(settle, strength))
            except CheckError:
                continue
            for name, want in self.expected.items():
                effect = distance(moved[name].data, want.data)
                # A trial that changes a shape says nothing of how far the numbers may move.
                if np.isfinite(effect) or not np.isfinite(found.errors[name]):
                    effects[name] = max(effects[name], effect)
            if found.is_within(self.limits(effects)):
                break
        return effects

    def limits(self, effects: Mapping[str, float]) -> dict[str, float]:
        return {name: max(self.tolerances[name], MARGIN * effect) for name, effect in effects.items()}

    def cause(self, limits: Mapping[str, float]) -> Cause:
        for cause, optimise, fuse in [(Cause.FUSION, True, False), (Cause.OPTIMISER, False, True)]:
            try:
                if self.compare(optimise=optimise, fuse=fuse).is_within(limits):
                    return cause
            except RunError:
                continue
        return Cause.UNKNOWN

    def first_wrong(self, limits: Mapping[str, float]) -> NodeProto | None:
        """The node at which the model, cut short after it, starts to disagree."""
        limit = max(limits.values())

        def is_wrong(last: int) -> bool:
            nodes, rest = self.nodes[: last + 1], self.nodes[last + 1 :]
            needed = {*self.expected, *(name for node in rest for name in graphs.reads(node))}
            expected = self.cpu.values([name for node in nodes for name in graphs.writes(node) if name in needed])
            try:
                return bool(expected) and not self._compare_part(nodes, expected).is_within(
                    dict.fromkeys(expected, limit)
                )
            except RunError:
                return True

        last = bisect.bisect_left(range(len(self.nodes)), True, key=is_wrong)
        return self.nodes[last] if last < len(self.nodes) else None


def _measure(result: Result, names: list[str], expected: Mapping[str, Value]) -> Comparison:
    got = dict(zip(names, result.outputs, strict=True))
    errors = {name: distance(got[name], want.data) for name, want in expected.items()}
    floats = (name for name, want in expected.items() if rounding(want))
    has_overflowed = any(not np.isfinite(got[name]).all() and np.isfinite(expected[name].data).all() for name in floats)
    return Comparison(errors, result.on_cpu, has_overflowed)
