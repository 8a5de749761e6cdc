"""Time the start of a model beside that of its compiled forms, and print a Markdown table. See bench/README.md."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk


def options() -> ort.SessionOptions:
    chosen = ort.SessionOptions()
    chosen.add_provider_for_devices([next(d for d in ort.get_ep_devices() if d.ep_name == vk.get_ep_name())], {})
    return chosen


def start(path: Path, feed: dict[str, np.ndarray]) -> tuple[float, list[np.ndarray]]:
    """The seconds from opening the model to its first results, and those."""
    began = time.perf_counter()
    session = ort.InferenceSession(path, options(), enable_fallback=False)
    results = session.run(None, feed)
    return time.perf_counter() - began, results


def row(source: Path, folder: Path, rounds: int) -> str:
    forms = [source, folder / "file.onnx", folder / "embedded.onnx"]
    for path, embeds in zip(forms[1:], [False, True], strict=True):
        ort.ModelCompiler(options(), source, embeds).compile_to_file(str(path))
    # This session also keeps the device open, which takes the same time for every form.
    session = ort.InferenceSession(source, options(), enable_fallback=False)
    declared = {value.name: value.type.tensor_type for value in onnx.load(forms[1]).graph.input}
    feed = {
        name: np.ones(
            [dim.dim_value or 1 for dim in kind.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
        for name, kind in declared.items()
    }
    expected = session.run(None, feed)
    cells = []
    for path in forms:
        runs = [start(path, feed) for _ in range(rounds)]
        for actual, wanted in zip(runs[0][1], expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-2 * np.abs(wanted).max())
        cells.append(f"{statistics.median(seconds for seconds, _ in runs):.3f}")
    return f"| {source.parent.name}/{source.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="each gets inputs of ones, and 1 for any open size")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    vk.register()
    print("| Seconds to the first result | Original | Compiled | Embedded |\n|---|--:|--:|--:|")
    for source in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            print(row(source, Path(folder), arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
