"""Time the whole of Stable Diffusion 1.5 in f16, and check its picture and its memory. See bench/README.md."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

HERE = Path(__file__).resolve().parent
PROMPT, STEPS, GUIDANCE = "a photograph of an astronaut riding a horse", 20, 7.5
LATENTS, REFERENCE = "latents.npy", "reference.npz"
MIB = 1 << 20
MOST_BESIDE_WEIGHTS = 600 * MIB
# The mean difference from diffusers' f32 picture, in levels of 255.
MOST_LEVELS = 0.25
COLUMNS = "Options|Pictures|Load, s|First, s|Later, ms|Weights, MiB|Peak, MiB|Reserved, MiB|Mean error|Worst"

Picture = npt.NDArray[np.uint8]


def vonnx(*arguments: object) -> str:
    command = [sys.executable, "-m", "onnxruntime_ep_vulkan", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def write_models(folder: Path, size: str) -> None:
    # Each job writes its marker last.
    missing = [
        job for job, marker in {"unet": "unet/config.json", "rest": REFERENCE}.items() if not (folder / marker).exists()
    ]
    jobs = [subprocess.Popen([sys.executable, HERE / "pipeline_models.py", folder, size, job]) for job in missing]
    codes = [job.wait() for job in jobs]
    if any(codes):
        sys.exit("error: the models could not be written")


def levels(picture: Picture, reference: Picture) -> tuple[float, int]:
    differences = np.abs(picture.astype(int) - reference)
    return float(differences.mean()), int(differences.max())


def measure(folder: Path, options: str, count: int) -> list[str]:
    """Prints a row of the table, and returns what is wrong."""
    flags = [f"--{option}" for option in options.split(",")]
    flags += [f"--steps={STEPS}", f"--guidance={GUIDANCE}", f"--latents={folder / LATENTS}", f"--count={count}"]
    with tempfile.TemporaryDirectory() as scratch:
        printed = vonnx("imagine", folder, PROMPT, *flags, "--json", "-o", Path(scratch, "picture.png"))
        runs: list[dict[str, Any]] = [json.loads(line) for line in printed.splitlines()]
        distinct = len({Path(run["file"]).read_bytes() for run in runs})
        mean, worst = levels(np.asarray(Image.open(runs[0]["file"])), np.load(folder / REFERENCE)["f32"])
    last, later = runs[-1], statistics.median(run["ms"] for run in runs[1:])
    times = [f"{last['load_ms'] / 1e3:.2f}", f"{runs[0]['ms'] / 1e3:.2f}", f"{later:.1f}"]
    memory = [f"{last[key] / MIB:.0f}" for key in ("weight_bytes", "peak_bytes", "reserved_bytes")]
    print("|", " | ".join([options, str(count), *times, *memory, f"{mean:.3f}", str(worst)]), "|", flush=True)

    beside_weights = last["peak_bytes"] - last["weight_bytes"]
    faults = {
        f"one start gave {distinct} different pictures": distinct > 1,
        f"the picture is off by {mean:.2f} levels": mean > MOST_LEVELS,
        f"the peak is {beside_weights / MIB:.0f} MiB above the weights": (
            beside_weights > MOST_BESIDE_WEIGHTS and "bucketized" not in options
        ),
    }
    return [f"{options}: {fault}" for fault, holds in faults.items() if holds]


def profile(folder: Path, model: str) -> None:
    side = np.load(folder / LATENTS).shape[-1]
    sizes = [f"--dim=batch={1 if model == 'vae_decoder' else 2}"]
    sizes += [] if model == "text_encoder" else [f"--dim=height={side}", f"--dim=width={side}"]
    print(f"\n{model}\n\n```\n{vonnx('bench', folder / model, *sizes, '--runs=5', '--profile')}```", flush=True)


def main() -> int:
    models = ["vae_decoder", "unet", "text_encoder"]
    parser = argparse.ArgumentParser(description=__doc__)
    default_options = ["allocator=pooled", "allocator=bucketized"]
    parser.add_argument("options", nargs="*", default=default_options, help="for each row, FLAG=VALUE[,...]")
    parser.add_argument("--count", type=int, default=5, help="pictures for each row, at least 2 (default: 5)")
    parser.add_argument("--profile", nargs="*", choices=models, help="time these models' kernels too (default: all)")
    parser.add_argument("--size", choices=["full", "tiny"], default="full", help="tiny is for lavapipe")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "target/bench", help="where models are kept")
    parser.add_argument("--write-only", action="store_true", help="write the missing models, and stop")
    arguments = parser.parse_args()
    if arguments.count < 2:
        parser.error("--count must be at least 2, as the first picture compiles the kernels")
    folder = arguments.folder / f"stable-diffusion-{arguments.size}"
    write_models(folder, arguments.size)
    if arguments.write_only:
        return 0

    reference = np.load(folder / REFERENCE)
    mean, worst = levels(reference["f16"], reference["f32"])
    print(f"diffusers' own f16 picture: mean error {mean:.3f}, worst {worst}. Spread: {reference['f32'].std():.0f}.\n")
    print(f"| {COLUMNS.replace('|', ' | ')} |\n|---|{'--:|' * COLUMNS.count('|')}", flush=True)
    faults = [fault for options in arguments.options for fault in measure(folder, options, arguments.count)]
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    for model in [] if arguments.profile is None else arguments.profile or models:
        profile(folder, model)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
