"""Time vonnx beside its peers, from host input to host output, and check every output. See bench/README.md."""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rows import DEFAULT_ROWS, Row
from tables import Result, Results, fault, is_vonnx, report

HERE = Path(__file__).resolve().parent
# Each runner, and the module that it needs.
RUNNERS = {
    "vonnx": "onnxruntime_ep_vulkan",
    "native": "onnxruntime_ep_vulkan",
    "webgpu": "onnxruntime_ep_webgpu",
    "torch": "torch",
    "cpu": "onnxruntime",
}
DEFAULT_RUNNERS = ["vonnx", "native", "native:allocator=bucketized", "webgpu", "torch"]
START = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", file=sys.stderr, flush=True)


def has(module: str, needed_by: str) -> bool:
    found = importlib.util.find_spec(module) is not None
    if not found:
        say(f"leaving out {needed_by}, because {module} is not installed")
    return found


def run_script(script: str, arguments: list[object], timeout: float) -> tuple[str, str | None]:
    """Its standard output, and why it failed if it did. A crash or a hang in one runner must not end the benchmark."""
    command = [sys.executable, str(HERE / script), *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            stop(process)
            return process.communicate()[0], f"no result in {timeout:.0f} s"
        except KeyboardInterrupt:
            stop(process)
            raise
    return output, f"{errors.strip()[-2000:]} (exit code {process.returncode})" if process.returncode else None


def stop(process: subprocess.Popen[str]) -> None:
    """Ends the process and its children, which would keep the GPU busy under the next measurement."""
    if sys.platform == "win32":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGKILL)


def write_models(folder: Path, rows: list[Row]) -> dict[Row, str]:
    """Writes the missing models, several at once, and returns the failures."""
    missing = [row for row in rows if not row.reference(folder).exists()]
    if missing:
        say(f"writing {', '.join(map(str, missing))} to {folder}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = pool.map(lambda row: run_script("models.py", [folder, row], timeout=900)[1], missing)
        return {row: failure for row, failure in zip(missing, failures, strict=True) if failure}


def measure(arguments: argparse.Namespace, runner: str, rows: list[Row]) -> list[Result]:
    script_arguments = [arguments.folder, runner, arguments.seconds, *rows]
    output, failure = run_script("measure.py", script_arguments, arguments.timeout * len(rows))
    results = [json.loads(line.removeprefix("RESULT ")) for line in output.splitlines() if line.startswith("RESULT ")]
    # A crash on the way out counts against the last row.
    if failure and len(results) == len(rows):
        results[-1]["failure"] = failure
    return results + [{"failure": failure or "no result"}] * (len(rows) - len(results))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(DEFAULT_ROWS)}")
    parser.add_argument(
        "-r",
        "--runner",
        dest="runners",
        action="append",
        metavar="NAME[:KEY=VALUE,...]",
        help=f"one of {', '.join(RUNNERS)}; may be repeated (default: {' '.join(DEFAULT_RUNNERS)})",
    )
    parser.add_argument("--folder", type=Path, default=HERE.parent / "target/bench", help="where models are kept")
    parser.add_argument("--seconds", type=float, default=1, help="how long to time each cell (default: 1)")
    parser.add_argument("--timeout", type=float, default=90, help="seconds before a cell is given up (default: 90)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here, as each arrives")
    arguments = parser.parse_args()

    for runner in arguments.runners or []:
        if runner.partition(":")[0] not in RUNNERS:
            parser.error(f"{runner!r} is no runner: expected one of {', '.join(RUNNERS)}")
    arguments.runners = arguments.runners or [r for r in DEFAULT_RUNNERS if has(RUNNERS[r.partition(":")[0]], r)]
    names = arguments.rows or [row for row in DEFAULT_ROWS if not row.startswith("unet") or has("diffusers", row)]
    try:
        arguments.rows = [Row.parse(name) for name in dict.fromkeys(names)]
    except ValueError as error:
        parser.error(str(error))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    unwritten = write_models(arguments.folder, arguments.rows)
    for row, failure in unwritten.items():
        say(f"{row} could not be written: {failure}")
    rows = [row for row in arguments.rows if row not in unwritten]
    if not rows:
        return 1

    results: Results = {}
    for runner in arguments.runners:
        # PyTorch is slow to import, so its rows share a process. The others start afresh for a true first result.
        for batch in [rows] if runner == "torch" else [[row] for row in rows]:
            for row, result in zip(batch, measure(arguments, runner, batch), strict=True):
                results[row, runner] = result
                outcome = fault(row, runner, result) or f"{result['median_ms']:.3f} ms, error {result['error']:.1e}"
                say(f"{row} {runner}: {outcome[-400:]}")
            if arguments.json:
                records = [{"row": str(row), "runner": runner, **result} for (row, runner), result in results.items()]
                arguments.json.write_text(json.dumps(records, indent=1))
    print(report(results, rows, arguments.runners))
    wrong = any(is_vonnx(runner) and fault(row, runner, result) for (row, runner), result in results.items())
    return int(wrong or bool(unwritten))


if __name__ == "__main__":
    sys.exit(main())
