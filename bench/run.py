"""Time vonnx beside its peers, from host input to host output, and check every output. See bench/README.md."""

import argparse
import contextlib
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from rows import GROUPS, Row
from tables import Cell, Results, fault, is_vonnx, report
from worker import Result, Worker

# Each runner, and the module that it needs.
RUNNERS = {
    "vonnx": "onnxruntime_ep_vulkan",
    "native": "onnxruntime_ep_vulkan",
    "webgpu": "onnxruntime_ep_webgpu",
    "torch": "torch",
    "cpu": "onnxruntime",
}
DEFAULT_RUNNERS = ["vonnx", "native", "webgpu", "torch"]
# These mean nothing while other rows are loading.
ONLY_ALONE = ["first_ms", "rise_bytes"]
CORES = os.cpu_count() or 1
START = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", file=sys.stderr, flush=True)


def has(module: str, needed_by: str) -> bool:
    found = importlib.util.find_spec(module) is not None
    if not found:
        say(f"leaving out {needed_by}, because {module} is not installed")
    return found


def write_models(folder: Path, rows: list[Row]) -> list[Row]:
    """Writes the missing models, several at once, and returns the rows that are ready."""

    def write(row: Row) -> bool:
        if row.reference(folder).exists():
            return True
        with Worker("models.py" if row.recipe else "published.py", folder, row) as worker:
            failure = worker.finish(timeout=1800)
        say(f"{row} could not be written: {failure}" if failure else f"wrote {row.model(folder)}")
        return not failure

    # The zoo installs its exporter on first use, which only one process may do.
    first = [row for row in rows if not row.recipe and not row.outline(folder).exists()]
    written = {row: write(row) for row in first}
    with ThreadPoolExecutor(CORES) as pool:
        rest = [row for row in rows if row not in written]
        written |= zip(rest, pool.map(write, rest), strict=True)
    return [row for row in rows if written[row]]


def takes(runner: str, row: Row) -> bool:
    """PyTorch runs its own module, so how that is exported makes no difference to it."""
    return runner != "torch" or (row.recipe is not None and row == row.plain)


def combined(turns: list[Result]) -> Result:
    """The median of each time, the largest error, and any failure."""
    if failures := [turn for turn in turns if "failure" in turn]:
        return failures[0]
    times = {key: statistics.median(turn[key] for turn in turns) for key in ("p10_ms", "median_ms", "p90_ms")}
    return turns[0] | times | {"error": float(np.max([turn["error"] for turn in turns]))}


def measure(arguments: argparse.Namespace, cells: list[Cell]) -> Iterator[tuple[Cell, Result]]:
    """Loads the cells together, in a few processes for each runner, and then times them in turn."""
    runners = list(dict.fromkeys(runner for _, runner in cells))
    with contextlib.ExitStack() as stack:
        environment = {}
        if arguments.cold:
            environment = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
            environment["VONNX_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        shares: dict[Worker, list[Cell]] = {}
        for runner in runners:
            rows = [row for row, other in cells if other == runner]
            count = 1 if runner == "torch" else min(len(rows), max(1, CORES // 2 // len(runners)))
            for share in (rows[start::count] for start in range(count)):
                worker = Worker(
                    "measure.py", arguments.folder, runner, arguments.seconds, *share, environment=environment
                )
                shares[stack.enter_context(worker)] = [(row, runner) for row in share]
        for worker, own in shares.items():
            worker.answer(arguments.timeout * len(own))
        workers = {cell: worker for worker, own in shares.items() for cell in own}
        turns: dict[Cell, list[Result]] = {cell: [] for cell in cells}
        for cell in cells * arguments.rounds:
            workers[cell].ask(cell[0].name)
            turns[cell].append(workers[cell].answer(arguments.timeout))
            result = combined(turns[cell])
            yield cell, {key: value for key, value in result.items() if len(cells) == 1 or key not in ONLY_ALONE}
        with ThreadPoolExecutor(len(shares)) as pool:
            failures = list(pool.map(lambda worker: worker.finish(arguments.timeout), shares))
        # A crash on the way out counts against the last row, unless that has a failure of its own to show.
        for own, why in zip(shares.values(), failures, strict=True):
            if why and "failure" not in combined(turns[own[-1]]):
                yield own[-1], {"failure": why}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"or a group: {', '.join(GROUPS)} (default: standard)")
    parser.add_argument(
        "-r",
        "--runner",
        dest="runners",
        action="append",
        metavar="NAME[:KEY=VALUE,...]",
        help=f"one of {', '.join(RUNNERS)}; may be repeated (default: {' '.join(DEFAULT_RUNNERS)})",
    )
    default_folder = Path(__file__).resolve().parents[1] / "target/bench"
    parser.add_argument("--folder", type=Path, default=default_folder, help="where models are kept")
    parser.add_argument("--write-only", action="store_true", help="write the models, and time nothing")
    parser.add_argument("--alone", action="store_true", help="load one cell at a time, to measure start-up and memory")
    parser.add_argument("--cold", action="store_true", help="the same, with no shader cache, vonnx's or the driver's")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each cell (default: 0.5)")
    parser.add_argument("--rounds", type=int, default=1, help="how many such turns each cell gets (default: 1)")
    parser.add_argument("--timeout", type=float, default=90, help="seconds before a cell is given up (default: 90)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here, as each arrives")
    arguments = parser.parse_args()

    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for runner in arguments.runners or []:
        if runner.partition(":")[0] not in RUNNERS:
            parser.error(f"{runner!r} is no runner: expected one of {', '.join(RUNNERS)}")
    arguments.runners = list(dict.fromkeys(arguments.runners or (r for r in DEFAULT_RUNNERS if has(RUNNERS[r], r))))
    names = arguments.rows or [row for row in GROUPS["standard"] if not row.startswith("unet") or has("diffusers", row)]
    try:
        arguments.rows = list(dict.fromkeys(Row.parse(row) for name in names for row in GROUPS.get(name, [name])))
    except ValueError as error:
        parser.error(str(error))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # NumPy's threads would spin on after checking one cell, and take the cores from the next.
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    rows = write_models(arguments.folder, arguments.rows)
    cells = [(row, runner) for row in rows for runner in arguments.runners if takes(runner, row)]
    if arguments.write_only or not cells:
        return int(rows != arguments.rows)

    results: Results = {}
    for together in [[cell] for cell in cells] if arguments.alone or arguments.cold else [cells]:
        for (row, runner), result in measure(arguments, together):
            result = results[row, runner] = results.get((row, runner), {}) | result
            outcome = fault(row, runner, result) or f"{result['median_ms']:.3f} ms, error {result['error']:.1e}"
            say(f"{row} {runner}: {outcome[-400:]}")
            if arguments.json:
                records = [{"row": row.name, "runner": runner, **result} for (row, runner), result in results.items()]
                arguments.json.write_text(json.dumps(records, indent=1))
    print(report(results, rows, arguments.runners))
    wrong = any(is_vonnx(runner) and fault(row, runner, result) for (row, runner), result in results.items())
    return int(wrong or rows != arguments.rows)


if __name__ == "__main__":
    sys.exit(main())
