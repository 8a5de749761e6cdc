"""A model on vonnx whose every run is compared with ONNX Runtime's CPU provider."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime as ort

import command
from harness import cpu_session, vulkan_session

from .sources import Cache


def relative_error(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    gap = np.linalg.norm(got.astype(np.float64) - want)
    return float(gap and gap / np.linalg.norm(want))


@dataclass(frozen=True)
class Measure:
    name: str
    between: Callable[[np.ndarray, np.ndarray], float]
    limit: float


L2 = Measure("relative L2", relative_error, 1e-5)


@dataclass
class Agreement:
    """The largest distances from the unoptimised CPU provider, over every output of every run."""

    model: str
    measure: Measure
    runs: int = 0
    in_ort: float = 0.0
    by_command: float = 0.0
    # That of the same provider with its optimiser on, which shows what rounding alone does to this model.
    cpu_noise: float = 0.0


@dataclass
class Zoo:
    cache: Cache
    options: dict[str, str] = field(default_factory=dict)
    agreements: list[Agreement] = field(default_factory=list)

    @contextlib.contextmanager
    def open(self, path, measure=L2):
        """Gives a function from inputs to vonnx's outputs. `vonnx run` repeats its first and last calls."""
        agreement = Agreement(path.relative_to(self.cache.folder).as_posix(), measure)
        session, reference = vulkan_session(path, self.options), cpu_session(path)
        optimised = _optimised_cpu_session(path)
        names, repeats = [output.name for output in session.get_outputs()], []

        def furthest(so_far, outputs, expected):
            # Unlike max(), this keeps a NaN.
            return float(np.max([so_far, *(measure.between(*pair) for pair in zip(outputs, expected, strict=True))]))

        def run(feed):
            outputs, expected = session.run(None, feed), reference.run(None, feed)
            agreement.runs += 1
            agreement.in_ort = furthest(agreement.in_ort, outputs, expected)
            agreement.cpu_noise = furthest(agreement.cpu_noise, optimised.run(None, feed), expected)
            repeats[1:] = [(dict(feed), expected)]
            return dict(zip(names, outputs, strict=True))

        self.agreements.append(agreement)
        yield run
        for feed, expected in repeats:
            with tempfile.TemporaryDirectory() as folder:
                outputs = command.run(path, feed, Path(folder), *self._flags(), timeout=None)
            agreement.by_command = furthest(agreement.by_command, [outputs[name] for name in names], expected)
        for route, distance in [("in ONNX Runtime", agreement.in_ort), ("by `vonnx run`", agreement.by_command)]:
            assert distance <= measure.limit, f"{agreement.model} {route}: {measure.name} {distance:.1e}"

    def check_nodes(self, path, feed):
        """For a model that amplifies rounding: every node must agree on identical inputs. Returns their number."""
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder) / "inputs.npz", **feed)
            report = command.succeeds("check", path, "-i", Path(folder) / "inputs.npz", *self._flags(), timeout=None)
        assert command.field(report, "On the CPU") == "no node"
        return int(command.field(report, "Nodes").split()[0])

    def _flags(self):
        return [f"--{key.replace('_', '-')}={value}" for key, value in self.options.items()]


def _optimised_cpu_session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])
