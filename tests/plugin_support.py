"""What the tests of the plugin share."""

import contextlib
import ctypes
import gc
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest
from onnxruntime_ep_vulkan import _library

from harness import IMITATED, parse, random

KIB, MIB = 1 << 10, 1 << 20
ORT_VERSION = tuple(map(int, ort.__version__.split(".")[:2]))

# The operators of ai.onnx.ml stay on the CPU.
CPU_NODE = "ai.onnx.ml.Scaler<scale = [2.0], offset = [1.0]>"
ON_CPU = {"Scaler"}


def affine_model():
    """y = 2x + 1, at any length."""
    text = "(float[N] x) => (float[N] y) { t = Mul(x, two)  y = Add(t, one) }"
    return parse(text, two=np.float32(2), one=np.float32(1))


def affine(x):
    return 2 * x + 1


def whole_numbers(length, seed=0):
    """Floats on which `affine` is exact."""
    return random(length, dtype=np.int32, low=-1000, high=1000, seed=seed).astype(np.float32)


def layers_model(width, depth=3):
    """A chain of products, whose intermediate results need scratch memory."""
    nodes = " ".join(f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(depth))
    weights = {f"w{i}": random(width, width, seed=i) / np.float32(np.sqrt(width)) for i in range(depth)}
    return parse(f"(float[N, {width}] h0) => (float[N, {width}] h{depth}) {{ {nodes} }}", **weights)


def ep_devices():
    vk.register()
    return [device for device in ort.get_ep_devices() if device.ep_name == vk.get_ep_name()]


def two_lavapipes(folder):
    """The environment in which lavapipe and a copy of it are the only devices."""
    ep_devices()
    loaded = [Path(word) for word in Path("/proc/self/maps").read_text().split() if word.endswith("/libvulkan_lvp.so")]
    if not loaded:
        pytest.skip("its two devices are copies of lavapipe")
    manifests = []
    for index, library in enumerate([loaded[0], shutil.copy(loaded[0], folder)]):
        driver = {"library_path": str(library), "api_version": "1.3.0"}
        manifests.append(folder / f"{index}.json")
        manifests[-1].write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    libraries = [*filter(None, [os.getenv("LD_LIBRARY_PATH")]), str(loaded[0].parent)]
    return {"VK_DRIVER_FILES": os.pathsep.join(map(str, manifests)), "LD_LIBRARY_PATH": os.pathsep.join(libraries)}


def device_id():
    """The id of the default device."""
    return int(ep_devices()[0].ep_metadata["device_id"])


def empty_on_gpu(shape, dtype=np.float32):
    return ort.OrtValue.ortvalue_from_shape_and_type(list(shape), dtype, "gpu", device_id())


def to_gpu(array):
    """A tensor that belongs to no session."""
    value = empty_on_gpu(array.shape, array.dtype.type)
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
    return value


def to_host(value):
    array = np.full(value.shape(), np.nan, np.float32)
    ort.copy_tensors([value], [ort.OrtValue.ortvalue_from_numpy(array)])
    return array


def run_on_gpu(session, value, into=None):
    """Runs a model of one input and one output, and leaves the output on the GPU."""
    binding, output = session.io_binding(), session.get_outputs()[0].name
    binding.bind_ortvalue_input(session.get_inputs()[0].name, value)
    if into is None:
        binding.bind_output(output, "gpu", device_id())
    else:
        binding.bind_ortvalue_output(output, into)
    session.run_with_iobinding(binding)
    return first_output(binding)


def first_output(binding):
    """A reference to the tensor alone. What `get_outputs` returns keeps the binding and its session alive."""
    holder = ort.capi._pybind_state.OrtValueVector()
    holder.push_back(binding.get_outputs()[0]._get_c_value())
    return ort.OrtValue(holder[0])


def counters():
    return _library.figures(_library.load().vonnx_testing_counters)


def imitate(name):
    """Has the devices that open from now on imitate one in vonnx-gpu's imitation.rs, or with `None` nothing."""
    assert _library.load().vonnx_testing_imitate((name or "").encode()) == bool(name), f"there is no device {name}"
    IMITATED["lacks_doubles"] = name in ("intel-laptop", "iris", "floor")


def hook(name, *arguments):
    """Calls one of the functions in the library's testing.rs."""
    function = _library.load()[f"vonnx_testing_{name}"]
    function.restype = ctypes.c_int64
    result = function(*map(ctypes.c_size_t, arguments))
    assert result >= 0, name
    return result


@contextlib.contextmanager
def counting():
    """Gives a dict that afterwards holds how much each of the library's counters rose."""
    gc.collect()
    before, rise = counters(), {}
    yield rise
    rise.update({name: value - before[name] for name, value in counters().items()})


def process_status(field):
    """A number from /proc/self/status: `Threads`, or a size in KiB."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def python(*arguments, env=None, timeout=900):
    """Runs a new interpreter that finds the same packages as this one."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(env or {})}
    command = [sys.executable, "-X", "faulthandler", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout, check=False)


def in_new_process(code, **options):
    """Runs `code`, with this module's and the harness's names, where nothing has touched the GPU yet."""
    result = python("-c", f"from harness import *\nfrom plugin_support import *\n{textwrap.dedent(code)}", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result
