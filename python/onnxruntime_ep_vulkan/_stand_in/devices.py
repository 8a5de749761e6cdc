"""Turns the device ids of other providers into vonnx's."""

from collections.abc import Mapping, Sequence

from .. import _runtime
from . import request

Device = Mapping[str, str]


def listed() -> list[Device]:
    """The metadata of each device, the default first. Vulkan starts only here, so a fork before it is harmless."""
    from .. import register

    register()
    return [device.ep_metadata for device in _runtime.load().get_ep_devices() if device.ep_name == request.VULKAN]


def find(devices: Sequence[Device], provider: str, number: object) -> Device:
    """DirectML counts DXGI's adapters. Without those, GPUs count from the fastest, as CUDA's do."""
    numbered = {device["dxgi_adapter"]: device for device in devices if provider == "dml" and "dxgi_adapter" in device}
    if not numbered:
        gpus = [device for device in devices if device["kind"] != "software"]
        numbered = {str(position): device for position, device in enumerate(gpus or devices)}
    if str(number) not in numbered:
        known = ", ".join(f"{key} ({device['name']})" for key, device in sorted(numbered.items()))
        raise ValueError(f"the program asks for {provider} device {number}, but those that Vulkan can use are {known}")
    return numbered[str(number)]


def options_for(provider: str, given: dict[str, str]) -> dict[str, str]:
    """vonnx's options, for those that a program gives to another provider."""
    options = request.shared_options(provider, given)
    if "device_id" in options and "device_id" not in request.current.options:
        options["device_id"] = find(listed(), provider, options["device_id"])["device_id"]
    return options


def chosen(options: Mapping[str, str]) -> Device:
    """The device on which ONNX Runtime takes a session with these options of vonnx's to be."""
    devices = listed()
    wanted = options.get("device_id", devices[0]["device_id"])
    for device in devices:
        if device["device_id"] == wanted:
            return device
    raise ValueError(f"the option device_id is {wanted}, but `vonnx devices` lists no usable device with that id")


def describe(options: Mapping[str, str]) -> str:
    device = chosen(options)
    if options.get("performance_preference") == "minimum_power" and device["default"] == "1":
        return "the Vulkan device that takes the least power"
    return f"Vulkan device {device['device_id']}, {device['name']}"
