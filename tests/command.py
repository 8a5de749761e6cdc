"""The `vonnx` command, as the package carries it. VONNX_COMMAND names another build to test."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

COMMAND = (
    [os.environ["VONNX_COMMAND"]] if "VONNX_COMMAND" in os.environ else [sys.executable, "-m", "onnxruntime_ep_vulkan"]
)


def output_of(*command, timeout=300, **options) -> str:
    """What any other program prints. It must succeed."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def call(*arguments, timeout=600, **environment):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, encoding="utf-8", timeout=timeout, check=False
    )


def succeeds(*arguments, **environment) -> str:
    """What the command prints."""
    done = call(*arguments, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fails(*arguments, code=1, **environment) -> str:
    """The command's error message."""
    done = call(*arguments, **environment)
    assert done.returncode == code, done.stdout + done.stderr
    assert "error: " in done.stderr
    assert "panicked" not in done.stderr
    return done.stderr[done.stderr.index("error: ") :]


def run(model, feed, folder: Path, *flags, timeout=600) -> dict[str, np.ndarray]:
    """The outputs of `vonnx run`."""
    np.savez(folder / "inputs.npz", **feed)
    succeeds("run", model, "-i", folder / "inputs.npz", "-o", folder / "outputs.npz", *flags, timeout=timeout)
    with np.load(folder / "outputs.npz") as outputs:
        return dict(outputs)


def field(report: str, label: str) -> str:
    """The value on the last line of a report that starts with `label`."""
    return [line for line in report.splitlines() if line.startswith(label)][-1].removeprefix(label).strip()
