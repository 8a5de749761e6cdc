"""The benchmark's results as Markdown."""

from collections import Counter
from typing import Any

from rows import TOLERANCES, Row

Result = dict[str, Any]
Results = dict[tuple[Row, str], Result]

MIB = 1 << 20
# Heading, key, unit and format.
DETAILS = [
    ("Median, ms", "median_ms", 1, ".3f"),
    ("10th percentile", "p10_ms", 1, ".3f"),
    ("90th", "p90_ms", 1, ".3f"),
    ("Error", "error", 1, ".1e"),
    ("First result, s", "first_ms", 1000, ".1f"),
    ("nvidia-smi's rise, MiB", "rise_bytes", MIB, ".0f"),
    ("Peak", "peak_bytes", MIB, ".1f"),
    ("Reserved", "reserved_bytes", MIB, ".0f"),
    ("Weights", "weight_bytes", MIB, ".1f"),
    ("Scratch", "scratch_bytes", MIB, ".1f"),
    ("Live peak", "live_peak_bytes", MIB, ".1f"),
    ("Dispatches", "dispatches", 1, ".0f"),
]


def is_vonnx(runner: str) -> bool:
    return runner.partition(":")[0] in ("vonnx", "native")


def fault(row: Row, runner: str, result: Result) -> str | None:
    """Why a result does not count. Only vonnx is held to the tolerance."""
    if "failure" in result:
        return str(result["failure"])
    if is_vonnx(runner) and not result["error"] <= TOLERANCES[row.precision]:
        return f"the relative error is {result['error']:.1e}, above {TOLERANCES[row.precision]:.0e}"
    return None


def table(headings: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *lines])


def times(results: Results, rows: list[Row], runners: list[str]) -> str:
    def cell(row: Row, runner: str) -> str:
        result = results[row, runner]
        if fault(row, runner, result):
            return "failed" if "failure" in result else "wrong"
        return f"{result['median_ms']:.2f} ms"

    def speed_up(row: Row) -> str:
        if any(fault(row, runner, results[row, runner]) for runner in ("vonnx", "webgpu")):
            return ""
        return f"{results[row, 'webgpu']['median_ms'] / results[row, 'vonnx']['median_ms']:.1f}"

    lines = [[f"`{row}`", *(cell(row, runner) for runner in runners)] for row in rows]
    if not {"vonnx", "webgpu"} <= set(runners):
        return table(["Model", *runners], lines)
    lines = [[*line, speed_up(row)] for line, row in zip(lines, rows, strict=True)]
    return table(["Model", *runners, "webgpu / vonnx"], lines)


def details(results: Results, rows: list[Row], runners: list[str]) -> str:
    lines = []
    for row in rows:
        for runner in runners:
            result = results[row, runner]
            cells = [
                "" if result.get(key) is None else f"{result[key] / unit:{form}}" for _, key, unit, form in DETAILS
            ]
            lines.append([f"`{row}`", runner, *cells])
    return table(["Model", "Runner", *(heading for heading, *_ in DETAILS)], lines)


def profile(steps: list[dict[str, Any]]) -> str:
    counts = Counter(step["kernel"] for step in steps)
    totals = [(sum(step["gpu_ms"] for step in steps if step["kernel"] == kernel), kernel) for kernel in counts]
    lines = [[kernel, str(counts[kernel]), f"{total:.3f}"] for total, kernel in sorted(totals, reverse=True)]
    return table(["Kernel", "Steps", "GPU time, ms"], lines)


def report(results: Results, rows: list[Row], runners: list[str]) -> str:
    parts = []
    for (row, runner), result in results.items():
        if "steps" in result:
            parts.append(f"`{row}`, {runner}:\n\n{profile(result['steps'])}")
        if problem := fault(row, runner, result):
            parts.append(f"`{row}`, {runner} failed: {problem[-400:]}")
    devices = {f"Device: {result['device']}" for result in results.values() if "device" in result}
    return "\n\n".join([*parts, *sorted(devices), details(results, rows, runners), times(results, rows, runners)])
