"""Makes the device types "dml" and "cuda" mean vonnx's memory."""

import inspect
from typing import Any

from .._patching import Method, wrap
from . import devices, request

# For a device type and id, vonnx's id of the device on which the program's sessions with that id were put.
_places: dict[tuple[str, str], int] = {}


def place(provider: str, number: str, device: devices.Device) -> None:
    """A session that names no device takes the fastest, and its program then binds tensors to device 0."""
    _places[provider, number] = int(device["device_id"])


def patch(runtime: Any) -> None:
    _translate(runtime.IOBinding, "bind_input", "device_type")
    _translate(runtime.IOBinding, "bind_output", "device_type")
    _translate(runtime.OrtValue, "ortvalue_from_numpy", "device_type")
    _translate(runtime.OrtValue, "ortvalue_from_shape_and_type", "device_type")
    _translate(runtime.OrtDevice, "make", "ort_device_name")
    wrap(runtime.OrtValue, "device_name", _device_name)


def _translate(owner: type, name: str, type_parameter: str) -> None:
    member = inspect.getattr_static(owner, name)
    signature = inspect.signature(getattr(member, "__func__", member))

    def call(original: Method, *arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        given = bound.arguments
        if (provider := given.get(type_parameter, "cpu")) in request.current.aliases().values():
            given[type_parameter], given["device_id"] = "gpu", _device_id(provider, str(given.get("device_id", 0)))
            given.pop("vendor_id", None)
        return original(*bound.args, **bound.kwargs)

    wrap(owner, name, call)


def _device_id(provider: str, number: str) -> int:
    if (provider, number) not in _places:
        options = devices.options_for(provider, {"device_id": number}) | request.current.options
        place(provider, number, devices.chosen(options))
    return _places[provider, number]


def _device_name(original: Method, value: Any) -> Any:
    """ONNX Runtime calls any GPU's memory "cuda"."""
    name = original(value)
    return next(iter(request.current.aliases().values()), name) if name == "cuda" else name
