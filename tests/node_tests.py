"""Runs ONNX's node tests on vonnx, through ONNX Runtime with CPU fallback off and each test's own tolerances.

A test that ONNX Runtime does not load runs through the library alone.

It fails if any test is wrong, gives an error or crashes, or if the whole suite passes fewer tests than it used to.
"""

import argparse
import collections
import importlib.util
import os
import re
import sys
import time
import warnings
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx.backend.test.loader import load_model_tests

if importlib.util.find_spec("onnxruntime_ep_vulkan") is None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

from conformance.judge import FAILURES, Case, Outcome
from conformance.workers import judge_all

# The passes on a device with float64, through ORT and in all, from these versions of onnx and onnxruntime on.
FLOORS = {((1, 23), (1, 30)): (1400, 1400), ((1, 24), (1, 32)): (1827, 2091)}
NO_FLOOR = (0, 1)


def load_cases():
    with warnings.catch_warnings():
        # The generators overflow and divide by zero on purpose.
        warnings.simplefilter("ignore")
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    models = {test.name: test.model for test in tests}
    return [
        Case(test.name, test.model, test.data_sets, test.rtol, test.atol, models.get(test.name.split("_expanded")[0]))
        for test in tests
    ]


def recorded_floor():
    have = [tuple(map(int, package.__version__.split(".")[:2])) for package in (onnx, ort)]
    return max(
        (floor for since, floor in FLOORS.items() if have[0] >= since[0] and have[1] >= since[1]), default=NO_FLOOR
    )


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions; a test runs if one is found in its name")
    parser.add_argument("-j", "--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="processes to use")
    parser.add_argument("-v", "--verbose", action="count", default=0, help="list declined tests too; twice, all tests")
    parser.add_argument("-o", "--option", action="append", default=[], metavar="KEY=VALUE", help="a provider option")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run every Nth test")
    parser.add_argument("--floor", type=int, help="the fewest passes that count as success")
    parser.add_argument("--cpu", action="store_true", help="test ONNX Runtime's CPU provider instead")
    options = parser.parse_args(arguments)
    if options.jobs < 1 or options.every < 1 or not all("=" in option for option in options.option):
        parser.error("--jobs and --every must be positive, and --option takes KEY=VALUE")
    return options


def main(arguments=None):
    options, start = parse_arguments(arguments), time.monotonic()
    suite = load_cases()
    cases = [case for case in suite if re.search("|".join(options.patterns), case.name)][:: options.every]
    provider_options = None if options.cpu else dict(option.split("=", 1) for option in options.option)
    listed = [
        FAILURES,
        (*FAILURES, Outcome.DECLINED, Outcome.REFUSED, Outcome.DISPUTED, Outcome.RANDOM),
        tuple(Outcome),
    ][min(options.verbose, 2)]
    counts = collections.Counter()
    for name, (outcome, detail) in judge_all(cases, provider_options, options.jobs):
        counts[outcome] += 1
        if outcome in listed:
            print(f"{outcome:8} {name} {detail[:600]}".rstrip(), flush=True)

    summary = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome)
    versions = f"onnx {onnx.__version__}, onnxruntime {ort.__version__}"
    print(f"{len(cases)} tests in {time.monotonic() - start:.0f} s ({versions}): {summary}")
    floors = recorded_floor() if len(cases) == len(suite) else NO_FLOOR
    through_ort, in_all = floors if options.floor is None else (0, options.floor)
    is_short = counts[Outcome.PASSED] < through_ort or counts[Outcome.PASSED] + counts[Outcome.PASSED_ALONE] < in_all
    if is_short:
        print(f"At least {in_all} must pass, {through_ort} of them through ORT.")
    return int(is_short or any(counts[outcome] for outcome in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
