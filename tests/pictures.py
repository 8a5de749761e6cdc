"""The tiny Stable Diffusion folders in pipelines/, and the comparison of pictures."""

import json
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

ARCHIVES = Path(__file__).with_name("pipelines")


def unpack(name, parent: Path) -> Path:
    with zipfile.ZipFile(ARCHIVES / f"{name}.zip") as archive:
        archive.extractall(parent / name)
    return parent / name


def cases(name) -> list[dict]:
    """The arguments with which diffusers made expected/INDEX.png."""
    return json.loads(zipfile.Path(ARCHIVES / f"{name}.zip", "expected/cases.json").read_text())


def read(path) -> np.ndarray:
    with Image.open(path) as picture:
        assert (picture.format, picture.mode) == ("PNG", "RGB")
        return np.asarray(picture)


def assert_same_picture(actual, expected, precision):
    """Rounding to 256 levels turns an error of e into a difference of one level in 127 e of the values."""
    most, mean = {"f32": (1, 0.002), "f16": (3, 0.25)}[precision]
    assert actual.shape == expected.shape
    assert expected.std() > 20
    levels = np.abs(actual.astype(int) - expected)
    assert levels.max() <= most
    assert levels.mean() <= mean
