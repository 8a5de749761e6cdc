"""Time vonnx beside torch.compile on many kinds of model, and print a Markdown table. See bench/README.md."""

import argparse
import contextlib
import statistics
import sys
import time
from pathlib import Path

from tables import table
from wide_models import ROWS
from worker import Result, Worker

HEADINGS = ["Row", "vonnx", "Eager", "Compiled", "Ratio", "Error: vonnx", "PyTorch", "`precision=f16`", "Its error"]
ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_FREEZING": "1", "OMP_NUM_THREADS": "1"}
# For starting Python, and for a peer to give up.
GRACE_SECONDS = 20


def ratio(result: Result) -> float | None:
    """Without the compiled peer there is none, as the eager one alone would flatter vonnx."""
    if "compiled" not in result:
        return None
    return float(result["vonnx"] / min(result[peer] for peer in ("eager", "compiled") if peer in result))


def line(name: str, result: Result) -> list[str]:
    def cell(key: str, form: str) -> str:
        return "" if (value := (result | {"ratio": ratio(result)}).get(key)) is None else format(value, form)

    times = [cell(key, ".2f") for key in ("vonnx", "eager", "compiled", "ratio")]
    errors = [cell(key, ".1e") for key in ("error", "torch_error")]
    return [f"`{name}`", *times, *errors, cell("halved", ".2f"), cell("halved_error", ".1e")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"of {', '.join(ROWS)}")
    parser.add_argument("--ready", type=float, default=300, help="seconds for exporting and compiling (default: 300)")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "target/bench/wide")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    deadline, results = time.monotonic() + arguments.ready + GRACE_SECONDS, {}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                Worker("wide_row.py", arguments.folder, name, arguments.ready, environment=ENVIRONMENT)
            )
            for name in arguments.rows
        }
        for worker in workers.values():
            worker.answer(max(0.1, deadline - time.monotonic()))
        for name, worker in workers.items():
            worker.ask("")
            results[name] = worker.answer(60)
            for key in sorted(results[name].keys() & {"failure", "no_eager", "no_compiled"}):
                print(f"{name}, {key}: {results[name][key]}", file=sys.stderr)
    ratios = {name: found for name, result in results.items() if (found := ratio(result))}
    print(
        table(HEADINGS, [line(name, results[name]) for name in sorted(results, key=lambda name: ratios.get(name, 0))])
    )
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios.values()):.2f}")
    return int(any("failure" in result for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
