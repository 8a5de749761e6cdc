"""Optimum's diffusion pipelines, on tiny models with seeded weights."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime_ep_vulkan as vk

from pictures import assert_same_picture, read, unpack

from .subject import relative_error

LIMITS = {"sd1-f32": 1e-5, "sd2-f32": 1e-5, "turbo-f16": 3e-3}


def run_in_optimum(zoo, scratch, script, *arguments):
    # The exporter's environment is to see this package, and none of the others that are installed beside it.
    (scratch / vk.__name__).symlink_to(Path(vk.__file__).resolve().parent)
    command = [zoo.cache.exporter(), Path(__file__).with_name(script), json.dumps(zoo.options), *arguments]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(scratch), "PYTHONSAFEPATH": "1"}, check=True)


def optimum_pipeline(zoo):
    errors = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        folders = [unpack(name, scratch) for name in LIMITS]
        run_in_optimum(zoo, scratch, "in_optimum.py", *folders)
        for folder, limit in zip(folders, LIMITS.values(), strict=True):
            with np.load(folder / "pictures.npz") as pictures:
                np.testing.assert_array_equal(pictures["bound"], pictures["plain"])
                error = relative_error(pictures["plain"], pictures["cpu"])
                levels = np.round(pictures["plain"] * 255)
            assert error <= limit, f"{folder.name}: relative L2 {error:.1e}"
            assert_same_picture(levels, read(folder / "expected/0.png"), folder.name.split("-")[1])
            errors.append(f"{folder.name} {error:.1e}")
    return f"draws the CPU provider's pictures in Optimum: {', '.join(errors)}"


def other_pipelines(zoo):
    errors = {}
    with tempfile.TemporaryDirectory() as temporary:
        run_in_optimum(zoo, Path(temporary), "other_pipelines.py", temporary)
        for path in sorted(Path(temporary).glob("*.npz")):
            with np.load(path) as pictures:
                assert pictures["cpu"].std() > 0.05, f"{path.stem}: the picture is flat"
                errors[path.stem] = relative_error(pictures["vonnx"], pictures["cpu"])
    assert len(errors) == 12
    assert max(errors.values()) <= 1e-5, errors
    return f"draws the CPU provider's pictures in {len(errors)} more pipelines, within {max(errors.values()):.1e}"
