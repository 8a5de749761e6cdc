"""Prints what Mesa's AMD and Intel compilers say of each kernel, and fails if one does not compile or spills."""

import argparse
from typing import Any

import assembly
import gpus

# One of each architecture's tightest kernels, for every commit.
QUICK = {
    "rdna2": ["matmul-large-f16", "conv-bytes-1x1", "attention-128-causal-f16"],
    "rdna3": ["conv-f16", "matmul-int4-swiglu-f16", "attention-128-causal-f16"],
    "gen12": ["conv-f16", "attention-128-causal-f16", "gemv-int4-swiglu-f16", "decode-128-f16"],
    "arc-a": ["gemv-4-rows", "decode-256-f16"],
    "xe2": ["matmul-int4-swiglu-f16", "attention-128-causal-f16", "gemv-int4-swiglu-f16", "decode-128-f16"],
}
# A cost model may choose any tile of these kernels. The rivals of the others run only where they were measured to win.
MODELLED = ("gemm", "conv", "attention")
ROW = "{:26}{:42}{:>9}{:>10}{:>7}{:>8}{:>10}  {}"


def figures(gpu: str, statistics: dict[str, float]) -> tuple[int, int, int, str]:
    """Registers, spills, bytes of shared memory, and the subgroups that a SIMD holds."""
    if gpu in gpus.AMD:
        # Scalars spill to vector registers, which costs next to nothing. An array in memory is as bad as a spill.
        spills = statistics["Spilled VGPRs"] or statistics["Scratch size"]
        occupancy = f"{statistics['Subgroups per SIMD']:.0f}"
        return int(statistics["VGPRs"]), int(spills), int(statistics["LDS size"]), occupancy
    # A thread of Intel's has 128 registers whatever it uses, so they do not bound the occupancy.
    return (
        int(statistics["Max live registers"]),
        int(statistics["Spills"]),
        int(statistics["Workgroup Memory Size"]),
        "-",
    )


def print_report(gpu: str, report: dict[str, Any]) -> list[str]:
    """Returns the faults."""
    print(f"\n{gpu}: {report['device']}, {report['driver']}, {report['tier']} tier, profile {report['profile']}")
    print(ROW.format("Case", "Pipeline", "Subgroup", "Registers", "Spills", "Shared", "Occupancy", "Inner loop"))
    faults = []
    for result in report["results"]:
        case = result["case"]
        if result["failure"]:
            faults.append(f"{gpu}: {case} failed: {result['failure']}")
        for pipeline in result["pipelines"]:
            name, loop = pipeline["name"], assembly.inner_loop(pipeline["assembly"])
            registers, spills, shared, occupancy = figures(gpu, pipeline["statistics"])
            mix = ", ".join(f"{loop[kind]} {kind}" for kind in assembly.KINDS if loop[kind])
            label = "  or" if result["rival"] else case
            print(ROW.format(label, name, pipeline["subgroup_size"], registers, spills, shared, occupancy, mix))
            if spills and (not result["rival"] or name.startswith(MODELLED)):
                faults.append(f"{gpu}: {name} spills in {case}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compilers", description=__doc__)
    parser.add_argument("cases", nargs="*", help="only the cases of `vonnx selftest` whose names contain one of these")
    parser.add_argument("--gpu", action="append", choices=gpus.GPUS, help="only this architecture; may be repeated")
    parser.add_argument("--quick", action="store_true", help="only a few cases on a few architectures")
    parser.add_argument("--rivals", action="store_true", help="also every tile that tuning would try")
    arguments = parser.parse_args()

    faults = []
    for gpu in arguments.gpu or (QUICK if arguments.quick else gpus.GPUS):
        options = arguments.cases or (QUICK.get(gpu, ["conv-f16"]) if arguments.quick else [])
        options = [*options, *["--rivals"] * arguments.rivals]
        report = gpus.compile_cases(gpu, options)
        faults += print_report(gpu, report)
        if report["tier"] != "portable" and not arguments.quick:
            faults += print_report(gpu, gpus.compile_cases(gpu, [*options, "--tier", "portable"]))
    if faults:
        raise SystemExit("\n" + "\n".join(faults))
    print("\nEvery kernel compiled, and none that vonnx chooses by itself spills.")


if __name__ == "__main__":
    main()
