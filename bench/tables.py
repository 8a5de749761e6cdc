"""The benchmark's results as Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rows import TOLERANCES, Row
from worker import Result

Cell = tuple[Row, str]
Results = dict[Cell, Result]

MIB = 1 << 20
# Heading, key, unit and format.
DETAILS = [
    ("Median, ms", "median_ms", 1, ".3f"),
    ("10th percentile", "p10_ms", 1, ".3f"),
    ("90th", "p90_ms", 1, ".3f"),
    ("Error", "error", 1, ".1e"),
    ("First result, s", "first_ms", 1000, ".2f"),
    ("nvidia-smi's rise, MiB", "rise_bytes", MIB, ".0f"),
    ("Peak", "peak_bytes", MIB, ".1f"),
    ("Reserved", "reserved_bytes", MIB, ".0f"),
    ("Weights", "weight_bytes", MIB, ".1f"),
    ("Scratch", "scratch_bytes", MIB, ".1f"),
    ("Live peak", "live_peak_bytes", MIB, ".1f"),
    ("Dispatches", "dispatches", 1, ".0f"),
    ("Stages", "stages", 1, ".0f"),
]


def is_vonnx(runner: str) -> bool:
    return runner.partition(":")[0] in ("vonnx", "native")


def fault(row: Row, runner: str, result: Result) -> str | None:
    """Why a result does not count. Only vonnx is held to the tolerance."""
    if "failure" in result:
        return str(result["failure"])
    tolerance = max(row.tolerance, TOLERANCES["f16"]) if "precision=f16" in runner else row.tolerance
    if is_vonnx(runner) and not result["error"] <= tolerance:
        return f"the relative error is {result['error']:.1e}, above {tolerance:.0e}"
    return None


def table(headings: list[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *lines])


def times(results: Results, rows: list[Row], runners: list[str]) -> str:
    medians = {cell: result["median_ms"] for cell, result in results.items() if not fault(*cell, result)}

    def cell(row: Row, runner: str) -> str:
        if (row, runner) in medians:
            return f"{medians[row, runner]:.2f} ms"
        return "" if (row, runner) not in results else "failed" if "failure" in results[row, runner] else "wrong"

    columns = {runner: [cell(row, runner) for row in rows] for runner in runners}

    def compare(heading: str, pairs: list[tuple[Cell, Cell]], text: Callable[[float, float], str]) -> None:
        cells = [text(medians[a], medians[b]) if a != b and {a, b} <= medians.keys() else "" for a, b in pairs]
        if any(cells):
            columns[heading] = cells

    for over, under in [("webgpu", "vonnx"), ("vonnx", "torch")]:
        compare(f"{over} / {under}", [((row, over), (row, under)) for row in rows], lambda a, b: f"{a / b:.2f}")
    pairs = [((row, "vonnx"), (row, "native")) for row in rows]
    compare("vonnx - native", pairs, lambda a, b: f"{(a - b) * 1e3:.0f} µs")
    pairs = [((row, runners[0]), (row.plain, runners[0])) for row in rows]
    compare("Over the plain export", pairs, lambda a, b: f"{a / b:.2f}")
    return table(["Model", *columns], zip((f"`{row}`" for row in rows), *columns.values(), strict=True))


def details(results: Results) -> str:
    shown = [column for column in DETAILS if any(column[1] in result for result in results.values())]
    lines = [
        [f"`{row}`", runner, *(f"{result[key] / unit:{form}}" if key in result else "" for _, key, unit, form in shown)]
        for (row, runner), result in results.items()
    ]
    return table(["Model", "Runner", *(heading for heading, *_ in shown)], lines)


def profile(steps: list[Result]) -> str:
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
    return "\n\n".join([*parts, *sorted(devices), details(results), times(results, rows, runners)])
