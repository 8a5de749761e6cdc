"""Tells which kernels a model runs as."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import command
from harness import assert_close, cpu_session


def kernels(model, feed, expected=None):
    """Runs a model, compares its results with the CPU's or with `expected`, and gives the kernel of each step."""
    with TemporaryDirectory() as folder:
        path, given, made = (Path(folder, name) for name in ("model.onnx", "in.npz", "out.npz"))
        onnx.save(model, path)
        np.savez(given, **feed)
        report = json.loads(command.succeeds("bench", path, "-i", given, "-o", made, "--runs=1", "--profile", "--json"))
        with np.load(made) as outputs:
            for output, wanted in zip(model.graph.output, expected or cpu_session(model).run(None, feed), strict=True):
                assert_close(outputs[output.name], wanted, name=output.name)
    return [step["kernel"] for step in report["steps"]]


def kinds(model, feed, expected=None):
    """The first word of each of the `kernels`."""
    return [kernel.split()[0] for kernel in kernels(model, feed, expected)]


def explain(model, folder, feeds, *flags):
    """The report of `vonnx explain --ir`."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds)
    return command.succeeds("explain", folder / "model.onnx", "-i", folder / "inputs.npz", "--ir", *flags)
