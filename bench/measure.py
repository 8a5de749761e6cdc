"""Time one runner from host input to host output: `measure.py FOLDER RUNNER SECONDS ROW...`.

It loads every row, and then times each row whose name it reads, so that runners can load together and time in turn.
Every answer is one line of JSON after the word RESULT.
"""

import dataclasses
import functools
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from rows import Row

Array = npt.NDArray[Any]
Result = dict[str, Any]
Options = dict[str, str]
Timer = Callable[[float], Result]


def relative_error(outputs: Iterable[Array], references: Iterable[Array]) -> float:
    """That of the output which is furthest off."""
    errors = []
    for output, reference in zip(outputs, references, strict=True):
        if output.shape != reference.shape:
            raise ValueError(f"an output has shape {output.shape}, and its reference {reference.shape}")
        gap = np.linalg.norm(output.astype(np.float64) - reference)
        errors.append(gap and gap / np.linalg.norm(reference))
    return float(np.max(errors))


def nvidia_bytes_used() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    used = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return sum(int(mebibytes) for mebibytes in used.split()) << 20


def timer(run: Callable[[], list[Array]], first: list[Array], references: Path, known: Result) -> Timer:
    def time_runs(seconds: float) -> Result:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            last = run()
            times.append((time.perf_counter() - start) * 1e3)
        expected = list(np.load(references).values())
        return {
            **dict(zip(["p10_ms", "median_ms", "p90_ms"], np.percentile(times, [10, 50, 90]), strict=True)),
            "error": float(np.max([relative_error(outputs, expected) for outputs in (first, last)])),
            **known,
        }

    return time_runs


@functools.cache
def ort_device(name: str) -> Any:
    import onnxruntime as ort

    plugin = importlib.import_module("onnxruntime_ep_vulkan" if name == "vonnx" else "onnxruntime_ep_webgpu")
    ort.register_execution_provider_library(name, plugin.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    if not devices:
        raise RuntimeError(f"{plugin.get_ep_name()} has no device")
    return max(devices, key=lambda device: device.ep_metadata.get("default") == "1")


def ort_session(name: str, options: Options, model: Path) -> Any:
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    # Idle threads would spin on into the next runner's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    if name != "cpu":
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1" if name == "vonnx" else "0")
        settings.add_provider_for_devices([ort_device(name)], options)
    return ort.InferenceSession(str(model), settings, enable_fallback=False)


def in_ort(name: str, options: Options, folder: Path, row: Row) -> Timer:
    importlib.import_module("onnxruntime")
    feed = dict(np.load(row.inputs(folder)))
    before, start = nvidia_bytes_used(), time.perf_counter()
    run = functools.partial(ort_session(name, options, row.model(folder)).run, None, feed)
    first = run()
    known: Result = {"first_ms": (time.perf_counter() - start) * 1e3}
    if before is not None:
        known["rise_bytes"] = (nvidia_bytes_used() or before) - before
    return timer(run, first, row.reference(folder), known)


def vonnx_bench(*arguments: str) -> Result:
    command = [sys.executable, "-m", "onnxruntime_ep_vulkan", "bench", "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip() or f"exit code {done.returncode}")
    result: Result = json.loads(done.stdout)
    return result | {"first_ms": result["load_ms"] + result["first_run_ms"]}


def native(options: Options, folder: Path, row: Row) -> Timer:
    flags = [f"--{key.replace('_', '-')}{'=' if value else ''}{value}" for key, value in options.items()]
    arguments = [str(row.model(folder)), f"--input={row.inputs(folder)}", *flags]
    # This fills the cache of kernels, so that the timed process starts quickly.
    first_ms = vonnx_bench(*arguments, "--runs=1")["first_ms"]

    def time_runs(seconds: float) -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            outputs = Path(scratch, "outputs.npz")
            result = vonnx_bench(*arguments, f"--seconds={seconds}", f"--output={outputs}")
            error = relative_error(np.load(outputs).values(), np.load(row.reference(folder)).values())
        return result | {"first_ms": first_ms, "error": error}

    return time_runs


def captured(model: Callable[..., Any], inputs: list[Any]) -> tuple[Any, Any]:
    """A CUDA graph of a warmed-up call, and the tensor that it writes."""
    import torch

    for _ in range(3):
        model(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, model(*inputs)


def cuda_graph(folder: Path, row: Row) -> Timer:
    """PyTorch at its best: tuned convolutions, channels last and SDPA."""
    import torch
    from models import build

    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch has no CUDA device")
    if not row.recipe:
        raise RuntimeError("PyTorch does not run ONNX files")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    model, inputs = build(dataclasses.replace(row.recipe, sdpa=True))
    model = model.to(memory_format=torch.channels_last)
    feed = [torch.from_numpy(array) for array in np.load(row.inputs(folder)).values()]

    # cuDNN tunes by the clock, so this waits until the GPU is the runner's own.
    def time_runs(seconds: float) -> Result:
        graph, output = captured(model, inputs)

        def run() -> list[Array]:
            for tensor, host in zip(inputs, feed, strict=True):
                tensor.copy_(host)
            graph.replay()
            return [output.cpu().numpy()]

        return timer(run, run(), row.reference(folder), {})(seconds)

    return time_runs


def load(runner: str, folder: Path, row: Row) -> Timer:
    name, _, text = runner.partition(":")
    options = {key: value for key, _, value in (pair.partition("=") for pair in text.split(",") if pair)}
    if name == "torch":
        return cuda_graph(folder, row)
    return native(options, folder, row) if name == "native" else in_ort(name, options, folder, row)


def failure(error: Exception) -> Result:
    """One row's failure is a result, and the other rows still run."""
    return {"failure": str(error) or repr(error)}


def main(folder: str, runner: str, seconds: str, *rows: str) -> None:
    timers: dict[str, Timer] = {}
    results: dict[str, Result] = {}
    for row in rows:
        try:
            timers[row] = load(runner, Path(folder), Row.parse(row))
        except Exception as error:
            results[row] = failure(error)
    print("RESULT {}", flush=True)
    for row in map(str.strip, sys.stdin):
        try:
            result = results.get(row) or timers[row](float(seconds))
        except Exception as error:
            result = failure(error)
        print("RESULT", json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
