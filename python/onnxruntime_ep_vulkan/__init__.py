"""Runs ONNX models on any GPU through Vulkan, inside stock ONNX Runtime.

>>> import onnxruntime as ort, onnxruntime_ep_vulkan as vk
>>> vk.register()
>>> session = ort.InferenceSession("model.onnx", providers=["VulkanExecutionProvider"])
"""

import os
from pathlib import Path

from . import _bindings, _fork, _library, _runtime
from ._cancel import CancelToken
from ._stand_in import no_stand_in, stand_in

__all__ = [
    "CancelToken",
    "get_ep_name",
    "get_include",
    "get_library_path",
    "memory_stats",
    "no_stand_in",
    "register",
    "stand_in",
    "trim",
]

_registering = _fork.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_fork.after_fork_in_child)


def get_library_path() -> str:
    """The path of the plugin library, for programs that register it themselves."""
    return str(_library.path())


def get_include() -> str:
    """The folder that holds `vonnx.h`, the header of the C API that the plugin library exports."""
    return str(Path(__file__).resolve().parent / "include")


def get_ep_name() -> str:
    """The name to put in a session's list of providers."""
    return "VulkanExecutionProvider"


def register() -> None:
    """Register the plugin with ONNX Runtime under the provider's name, unless it is registered already.

    Raises `RuntimeError`, saying what to install, if there is no usable Vulkan device or ONNX Runtime is too old
    or damaged.
    """
    # Imported late, so that the `vonnx` command starts without it.
    onnxruntime = _runtime.load()
    with _registering:
        _bindings.keep_fresh(onnxruntime, get_ep_name())
        if any(device.ep_name == get_ep_name() for device in onnxruntime.get_ep_devices()):
            return
        path = get_library_path()
        try:
            onnxruntime.register_execution_provider_library(get_ep_name(), path)
        except Exception as error:  # ONNX Runtime's exceptions have no other base in common.
            raise RuntimeError(f"cannot register {get_ep_name()}: {error}") from error


def memory_stats() -> dict[str, int]:
    """GPU memory, summed over the devices that are open. All are 0 when no session or tensor is alive.

    - `in_use`: the bytes that weights, tensors and runs in flight hold.
    - `peak`: the highest that `in_use` has been.
    - `reserved`: the bytes that the driver has handed out, in use or not.
    - `spilled`: the bytes of weights that are in host memory for lack of room. The others leave them out.
    - `driver_allocations`: how many times the driver has been asked for memory.
    """
    return _library.figures(_library.load().vonnx_python_memory_stats)


def trim() -> None:
    """Return to the driver the GPU memory that is reserved but not in use."""
    _library.load().vonnx_python_trim()
