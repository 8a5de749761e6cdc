"""Time one runner from host input to host output: `measure.py FOLDER RUNNER SECONDS ROW...`.

Each row gives one line of JSON after the word RESULT.
"""

import dataclasses
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from rows import Row

Array = npt.NDArray[Any]
Result = dict[str, Any]
Options = dict[str, str]


def relative_error(output: Array, reference: Array) -> float:
    if output.shape != reference.shape:
        raise ValueError(f"the output has shape {output.shape}, and the reference {reference.shape}")
    return float(np.linalg.norm(output.astype(np.float64) - reference) / np.linalg.norm(reference))


def nvidia_bytes_used() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    used = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return sum(int(mebibytes) for mebibytes in used.split()) << 20


def time_runs(load: Callable[[], Callable[[], Array]], reference: Array, seconds: float) -> Result:
    before, start = nvidia_bytes_used(), time.perf_counter()
    run = load()
    first = run()
    first_ms = (time.perf_counter() - start) * 1e3
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        last = run()
        times.append((time.perf_counter() - start) * 1e3)
    after = nvidia_bytes_used()
    return {
        **dict(zip(["p10_ms", "median_ms", "p90_ms"], np.percentile(times, [10, 50, 90]), strict=True)),
        "first_ms": first_ms,
        "error": float(np.max([relative_error(output, reference) for output in (first, last)])),
        "rise_bytes": None if before is None or after is None else after - before,
    }


def in_ort(name: str, options: Options, folder: Path, row: Row, seconds: float) -> Result:
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    if name != "cpu":
        plugin = importlib.import_module("onnxruntime_ep_vulkan" if name == "vonnx" else "onnxruntime_ep_webgpu")
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1" if name == "vonnx" else "0")
        ort.register_execution_provider_library(name, plugin.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
        if not devices:
            raise RuntimeError(f"{plugin.get_ep_name()} has no device")
        default = max(devices, key=lambda device: device.ep_metadata.get("default") == "1")
        settings.add_provider_for_devices([default], options)
    feed = dict(np.load(row.inputs(folder)))

    # Kept until the memory has been read.
    sessions = []

    def load() -> Callable[[], Array]:
        sessions.append(ort.InferenceSession(str(row.model(folder)), settings, enable_fallback=False))
        return lambda: sessions[0].run(None, feed)[0]

    result = time_runs(load, np.load(row.reference(folder)), seconds)
    if name == "vonnx":
        memory = plugin.memory_stats()
        result |= {"peak_bytes": memory["peak"], "reserved_bytes": memory["reserved"]}
    return result


def native(options: Options, folder: Path, row: Row, seconds: float) -> Result:
    flags = [f"--{key.replace('_', '-')}{'=' if value else ''}{value}" for key, value in options.items()]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output.npy")
        command = [sys.executable, "-m", "onnxruntime_ep_vulkan", "bench", "--json", f"--seconds={seconds}", *flags]
        command += [str(row.model(folder)), f"--input={row.inputs(folder)}", f"--output={output}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr.strip() or f"exit code {done.returncode}")
        result: Result = json.loads(done.stdout)
        error = relative_error(np.load(output), np.load(row.reference(folder)))
    return result | {"first_ms": result["load_ms"] + result["first_run_ms"], "error": error}


def cuda_graph(folder: Path, row: Row, seconds: float) -> Result:
    """PyTorch at its best: tuned convolutions, channels last and SDPA, whichever way the row was exported."""
    import torch
    from models import build

    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch has no CUDA device")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    model, inputs = build(dataclasses.replace(row, sdpa=True))
    model = model.to(memory_format=torch.channels_last)
    feed = [torch.from_numpy(array) for array in np.load(row.inputs(folder)).values()]

    def load() -> Callable[[], Array]:
        for _ in range(3):
            model(*inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = model(*inputs)

        def run() -> Array:
            for tensor, host in zip(inputs, feed, strict=True):
                tensor.copy_(host)
            graph.replay()
            return np.asarray(output.cpu().numpy())

        return run

    # Rows share this process, and the weights were there before the clock started, so these would mislead.
    return time_runs(load, np.load(row.reference(folder)), seconds) | {"rise_bytes": None, "first_ms": None}


def measure(runner: str, folder: Path, row: Row, seconds: float) -> Result:
    name, _, text = runner.partition(":")
    options = {key: value for key, _, value in (pair.partition("=") for pair in text.split(",") if pair)}
    if name == "torch":
        return cuda_graph(folder, row, seconds)
    if name == "native":
        return native(options, folder, row, seconds)
    return in_ort(name, options, folder, row, seconds)


def main(folder: str, runner: str, seconds: str, *rows: str) -> None:
    for row in rows:
        try:
            result = measure(runner, Path(folder), Row.parse(row), float(seconds))
        except Exception as error:  # One row's failure is a result, and the other rows still run.
            result = {"failure": str(error) or repr(error)}
        print("RESULT", json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
