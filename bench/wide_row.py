"""Export one of wide.py's rows, get each runner ready, and time them when asked: `wide_row.py FOLDER ROW SECONDS`.

Tensors stay on the GPU. Every answer is one line of JSON after the word RESULT.
"""

import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from measure import Array, Options, Result, captured, ort_device, ort_session, relative_error
from models import floats_as
from wide_models import ROWS, Built, Call

Run = Callable[[], object]
Feed = dict[str, Array]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "int8": torch.float16}
WARMING_SECONDS, TURN_SECONDS = 0.9, 0.15


def build(name: str, dtype: torch.dtype) -> Built:
    """In f32, with values that `dtype` holds exactly."""
    torch.manual_seed(0)
    model, inputs = ROWS[name]()
    model, inputs = model.cuda().float(), [tensor.cuda() for tensor in inputs]
    norms = [module for module in model.modules() if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)]
    # Statistics that fit the weights keep the activations in range. DeepLab's pooled branch has too few values for any.
    if norms and not name.startswith("deeplab"):
        for norm in norms:
            norm.momentum = None
        model.train()(*inputs)
    return model.eval().to(dtype).float(), floats_as(torch.float32, floats_as(dtype, inputs))


def export(name: str, model: torch.nn.Module, inputs: list[torch.Tensor], path: Path) -> tuple[Feed, Array]:
    """Writes the model, and returns its inputs and the reference."""
    precision = name.rsplit("-", 1)[1]
    dtype = DTYPES[precision]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        reference = model(*inputs).cpu().numpy()
    if precision == "bf16":
        # NumPy has no bf16, so the graph converts.
        model = Call(model.to(dtype), lambda inner, *x: inner(*floats_as(dtype, list(x))).float()).eval()
    elif precision != "int8":
        model, inputs = model.to(dtype), floats_as(dtype, inputs)
    feed = {f"x{index}": tensor.cpu().numpy() for index, tensor in enumerate(inputs)}
    opset, dynamo = 22 if precision == "bf16" else 18, name.startswith(("bert", "sd3"))
    torch.onnx.export(model, tuple(inputs), str(path), input_names=list(feed), opset_version=opset, dynamo=dynamo)
    return feed, quantize(path, feed) if precision == "int8" else reference


def quantize(path: Path, feed: Feed) -> Array:
    """Rewrites the model in QDQ form, and returns the CPU provider's result for that."""
    from onnxruntime import quantization

    batches = iter([feed])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Feed | None:
            return next(batches, None)

    quantization.quantize_static(path, path, Reader(), per_channel=True)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return np.asarray(ort.InferenceSession(path, options).run(None, feed)[0])


def on_vonnx(path: Path, options: Options, feed: Feed, reference: Array) -> tuple[Run, float]:
    session = ort_session("vonnx", options, path)
    result, binding = session.run(None, feed)[0], session.io_binding()
    device = int(ort_device("vonnx").ep_metadata["device_id"])
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, "gpu", device))
    binding.bind_ortvalue_output(session.get_outputs()[0].name, ort.OrtValue.ortvalue_from_numpy(result, "gpu", device))
    return lambda: session.run_with_iobinding(binding), relative_error([result], [reference])


def in_cuda_graph(model: Callable[..., Any], inputs: list[torch.Tensor]) -> Run:
    graph, _ = captured(model, inputs)

    def run() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return run


def median_ms(run: Run, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def time_in_turns(runs: dict[str, Run]) -> Result:
    """The GPU's clock rises after it was idle, and falls at its power limit, so no runner may always come first."""
    for run in runs.values():
        median_ms(run, WARMING_SECONDS / len(runs))
    medians: dict[str, list[float]] = {runner: [] for runner in runs}
    for runner in [*runs, *reversed(runs)]:
        median_ms(runs[runner], TURN_SECONDS)
        medians[runner].append(median_ms(runs[runner], TURN_SECONDS))
    return {runner: statistics.mean(found) for runner, found in medians.items()}


def give_up(*_: object) -> None:
    raise TimeoutError("not ready in time")


def main(folder: str, name: str, seconds: str) -> None:
    deadline = time.monotonic() + float(seconds)
    torch.set_grad_enabled(False)
    precision, path = name.rsplit("-", 1)[1], Path(folder) / f"{name}.onnx"
    model, inputs = build(name, DTYPES[precision])
    feed, reference = export(name, model, inputs, path)
    runs: dict[str, Run] = {}
    known: Result = {}
    runs["vonnx"], known["error"] = on_vonnx(path, {}, feed, reference)
    if precision == "f32":
        runs["halved"], known["halved_error"] = on_vonnx(path, {"precision": "f16"}, feed, reference)

    model, inputs = model.to(DTYPES[precision]), floats_as(DTYPES[precision], inputs)
    if layout := {4: torch.channels_last, 5: torch.channels_last_3d}.get(inputs[0].dim()):
        model = model.to(memory_format=layout)
    torch.backends.cudnn.benchmark = True
    known["torch_error"] = relative_error([model(*inputs).float().cpu().numpy()], [reference])
    signal.signal(signal.SIGALRM, give_up)
    for runner, form in {"eager": model, "compiled": torch.compile(model)}.items():
        signal.alarm(max(1, int(deadline - time.monotonic())))
        try:
            runs[runner] = in_cuda_graph(form, inputs)
        except Exception as error:
            known[f"no_{runner}"] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    signal.alarm(0)
    torch.cuda.empty_cache()
    print("\nRESULT {}", flush=True)
    input()
    print("\nRESULT", json.dumps(known | time_in_turns(runs)), flush=True)
    # PyTorch's compile workers would hold up the exit.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
