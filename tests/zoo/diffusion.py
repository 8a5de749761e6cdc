"""Optimum's Stable Diffusion pipeline, on tiny models with seeded weights."""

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


def optimum_pipeline(zoo):
    errors = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        folders = [unpack(name, scratch) for name in LIMITS]
        # The exporter's environment is to see this package, and none of the others that are installed beside it.
        (scratch / vk.__name__).symlink_to(Path(vk.__file__).resolve().parent)
        command = [zoo.cache.exporter(), Path(__file__).with_name("in_optimum.py"), json.dumps(zoo.options), *folders]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": temporary, "PYTHONSAFEPATH": "1"}, check=True)
        for folder, limit in zip(folders, LIMITS.values(), strict=True):
            with np.load(folder / "pictures.npz") as pictures:
                np.testing.assert_array_equal(pictures["bound"], pictures["plain"])
                error = relative_error(pictures["plain"], pictures["cpu"])
                levels = np.round(pictures["plain"] * 255)
            assert error <= limit, f"{folder.name}: relative L2 {error:.1e}"
            assert_same_picture(levels, read(folder / "expected/0.png"), folder.name.split("-")[1])
            errors.append(f"{folder.name} {error:.1e}")
    return f"draws the CPU provider's pictures in Optimum: {', '.join(errors)}"
