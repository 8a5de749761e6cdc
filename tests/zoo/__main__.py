"""Runs real models on real input, with no node on the CPU, and compares them with ONNX Runtime's CPU provider."""

import argparse
import sys
import time
import traceback
from pathlib import Path

import onnxruntime as ort

from .jobs import JOBS, QUICK
from .sources import Cache, default_folder, say
from .subject import Zoo

COLUMNS = ["Model", "Runs", "Measure", "Limit", "In ORT", "`vonnx run`", "CPU's own"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/zoo", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help=f"run {', '.join(QUICK)}, which need no export")
    parser.add_argument("--cache", type=Path, default=default_folder(), help="the models' folder (%(default)s)")
    parser.add_argument("--device-id", type=int, help="the device, as `vonnx devices` numbers them")
    parser.add_argument("--tier", choices=["portable", "coopmat", "coopmat2"], help="use no kernels above this tier")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.jobs if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]}; the jobs are {', '.join(JOBS)}")
    return arguments


def main():
    arguments = parse_arguments()
    # ONNX Runtime warns of each unused weight in Optimum's exports.
    ort.set_default_logger_severity(3)
    options = {key: str(value) for key in ("device_id", "tier") if (value := getattr(arguments, key)) is not None}
    zoo, failed = Zoo(Cache(arguments.cache.absolute()), options), []
    for name in dict.fromkeys([*(QUICK if arguments.quick else []), *arguments.jobs]) or JOBS:
        start = time.monotonic()
        try:
            say(f"{name} {JOBS[name](zoo)} ({time.monotonic() - start:.0f} s)")
        except Exception:  # One model's failure must not hide the others' results.
            traceback.print_exc()
            say(f"{name} FAILED")
            failed.append(name)

    rows = [COLUMNS, ["---"] * len(COLUMNS)]
    for one in zoo.agreements:
        distances = (f"{distance:.1e}" for distance in (one.in_ort, one.by_command, one.cpu_noise))
        rows.append([one.model, str(one.runs), one.measure.name, f"{one.measure.limit:.0e}", *distances])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if failed:
        sys.exit(f"error: {', '.join(failed)} failed")


main()
