"""What the user has asked vonnx to stand in for."""

import contextvars
import dataclasses
import fnmatch
import json
import logging
from pathlib import PurePath

VULKAN, CPU = "VulkanExecutionProvider", "CPUExecutionProvider"
GPU_NAMES = {"dml": "DmlExecutionProvider", "cuda": "CUDAExecutionProvider"}
CHOICES = (*GPU_NAMES, "cpu")
# Options that mean the same to vonnx. The others only tune the provider that they were written for.
_SHARED_OPTIONS = {
    "dml": {"device_id", "device_filter", "disable_metacommands", "performance_preference"},
    "cuda": {"device_id", "gpu_mem_limit"},
}


@dataclasses.dataclass(frozen=True)
class Request:
    providers: list[str]
    options: dict[str, str]
    keep_on_cpu: list[str]

    def __post_init__(self) -> None:
        for provider in self.providers:
            if provider not in CHOICES:
                raise ValueError(f"vonnx cannot stand in for {provider!r}; the choices are {', '.join(CHOICES)}")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def from_json(text: str) -> "Request":
        return Request(**json.loads(text))

    def aliases(self) -> dict[str, str]:
        """The names that vonnx answers to, each with its short form, which is also its device type."""
        return {GPU_NAMES[short]: short for short in self.providers if short in GPU_NAMES}

    def keeps_on_cpu(self, path: str) -> bool:
        forms = (path, PurePath(path).name)
        return any(fnmatch.fnmatch(form, pattern) for form in forms for pattern in self.keep_on_cpu)


current = Request([], {}, [])
is_suspended = contextvars.ContextVar("is_suspended", default=False)


def shared_options(provider: str, options: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key in _SHARED_OPTIONS[provider]}


def report(model: str, place: str) -> None:
    # Python shows no lower level unless the program has set up logging.
    logging.getLogger("onnxruntime_ep_vulkan").warning("vonnx: %s runs on %s", model, place)
