"""Published libraries, as pip installs them, under `vonnx-python`. scripts/test-libraries runs these."""

import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from plugin_support import python

PROGRAMS = Path(__file__).with_name("programs.py")
# Counts the graphs that the engine has recorded, which it does at their first run.
COUNTING = """
from onnxruntime_ep_vulkan import _library, launch
launch.main()
print(_library.figures(_library.load().vonnx_testing_counters)["traces"])
"""


def succeed(*arguments):
    result = python(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def compare(name, provider, folder, *, sessions, limit=1e-4):
    succeed(PROGRAMS, name, folder)
    expected = dict(np.load(folder / f"{name}.npz"))
    result = succeed("-c", COUNTING, "--as", provider, PROGRAMS, name, folder)
    places = [line for line in result.stderr.splitlines() if "vonnx: " in line]
    assert len(places) >= sessions, result.stderr
    assert all("runs on Vulkan device" in line and "except" not in line for line in places), places
    assert int(result.stdout.split()[-1]) > 0
    for key, actual in np.load(folder / f"{name}.npz").items():
        assert actual.shape == expected[key].shape, key
        if actual.dtype.kind == "f":
            assert np.linalg.norm(actual - expected[key]) <= limit * np.linalg.norm(expected[key]), key
        else:
            np.testing.assert_array_equal(actual, expected[key])


def test_rapidocr(tmp_path):
    compare("rapidocr", "dml" if sys.platform == "win32" else "cuda", tmp_path, sessions=3)


def test_fastembed_and_its_workers(tmp_path):
    compare("fastembed", "dml", tmp_path, sessions=3)


def test_magika(tmp_path):
    compare("magika", "cpu", tmp_path, sessions=1)


def test_piper(tmp_path):
    # The CPU provider's optimiser alone moves the waveform by 3e-5.
    compare("piper", "cuda", tmp_path, sessions=1, limit=2e-4)


@pytest.fixture
def speech(tmp_path):
    succeed(PROGRAMS, "piper", tmp_path)
    succeed("-m", "pip", "download", "--no-deps", "--dest", tmp_path, "silero-vad~=6.3")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shutil.move(wheel.extract("silero_vad/data/silero_vad.onnx", tmp_path), tmp_path)
    return tmp_path


def test_onnx_asr(speech):
    compare("onnx_asr", "dml", speech, sessions=3)
