"""Frames that go from another device or API through a model and back. The programs are in sharing/."""

import ctypes.util
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest

from command import output_of
from harness import parse
from plugin_support import CPU_NODE
from test_c_api import build

SOURCES = Path(__file__).parent / "sharing"


def is_on_software():
    vk.register()
    device = next(device for device in ort.get_ep_devices() if device.ep_metadata.get("default") == "1")
    return device.ep_metadata["kind"] == "software"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Adds what lavapipe lacks, below the validation layers."""
    if not is_on_software():
        return os.environ
    folder = tmp_path_factory.mktemp("layer")
    compiler = shlex.split(os.getenv("CC", "cc"))
    # Its thread outlives the last instance.
    output_of(
        *compiler,
        "-shared",
        "-fPIC",
        "-Wl,-z,nodelete",
        SOURCES / "semaphore_layer.c",
        "-o",
        folder / "semaphore_layer.so",
    )
    shutil.copy(SOURCES / "semaphore_layer.json", folder)
    layers = ["VK_LAYER_KHRONOS_validation"] * (os.getenv("VONNX_VALIDATE") == "1") + ["VK_LAYER_VONNX_semaphores"]
    paths = filter(None, [str(folder), os.getenv("VK_ADD_LAYER_PATH")])
    return os.environ | {"VK_ADD_LAYER_PATH": ":".join(paths), "VK_INSTANCE_LAYERS": ":".join(layers)}


def save_model(folder, is_split=False):
    """Each element becomes twice its row's sum, plus four times its column. It needs weights and scratch."""
    middle = f"q = {CPU_NODE}(s)" if is_split else "p = Sub(s, one)  q = Add(p, p)"
    text = (
        f"(float[N, 4] x) => (float[N, 4] y) {{ t = MatMul(x, ones)  s = Add(t, odd)  {middle}  y = MatMul(q, eye) }}"
    )
    weights = {"ones": np.ones((4, 4)), "odd": np.array([1, 3, 5, 7]), "eye": np.eye(4), "one": np.ones(1)}
    path = folder / f"model{is_split:d}.onnx"
    onnx.save(parse(text, **{name: array.astype(np.float32) for name, array in weights.items()}), path)
    return path


def test_frames_of_another_vulkan_device_pass_through_the_library(environment, tmp_path):
    program = build(tmp_path, SOURCES / "library.c", SOURCES / "renderer.c", "-pthread")
    assert output_of(program, save_model(tmp_path), env=environment) == "passed\n"


def test_frames_of_another_vulkan_device_pass_through_onnx_runtime(environment, tmp_path):
    headers = os.getenv("ORT_INCLUDE_DIR") or pytest.skip("set ORT_INCLUDE_DIR to the folder of onnxruntime_c_api.h")
    runtime = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    sources = SOURCES / "importer.c", SOURCES / "renderer.c"
    program = build(tmp_path, *sources, "-pthread", "-isystem", headers, runtime, f"-Wl,-rpath,{tmp_path}")
    models = save_model(tmp_path), save_model(tmp_path, is_split=True)
    assert output_of(program, vk.get_library_path(), *models, env=environment) == "passed\n"


def test_frames_of_cuda_pass_through_the_library(tmp_path):
    program = build(tmp_path, SOURCES / "cuda.c", "-ldl")
    if is_on_software() or not ctypes.util.find_library("cuda"):
        pytest.skip("there is no CUDA device")
    assert output_of(program, save_model(tmp_path)) == "exported\nimported\n"
