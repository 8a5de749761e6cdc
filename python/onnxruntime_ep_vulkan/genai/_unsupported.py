"""Refuses by name what `onnxruntime_genai` has and this module lacks."""

from typing import TYPE_CHECKING

_MEDIA = "pictures and sound go through stock onnxruntime-genai, which runs on vonnx's plugin"
_ADVICE = {
    **dict.fromkeys(["create_multimodal_processor", "MultiModalProcessor", "Images", "Audios"], _MEDIA),
    "get_output": "get_logits() gives the logits for the next token",
    "input_ids": "pass the prompt to Generator.append_tokens()",
    "compute_logits": "generate_next_token() computes them",
    "set_current_gpu_device_id": 'use Config.set_provider_option("vulkan", "device_id", ID)',
}


class UnsupportedError(AttributeError, NotImplementedError):
    """An `AttributeError`, so that scripts can test with `hasattr`, and a `RuntimeError`, as all other failures are."""


def refusal(owner: str, name: str) -> UnsupportedError:
    advice = next((f"; {_ADVICE[key]}" for key in (name, owner) if key in _ADVICE), "")
    return UnsupportedError(f"vonnx does not support {owner}.{name}{advice}")


class _Absent(type):
    if not TYPE_CHECKING:

        def __call__(cls, *_, **__):
            raise refusal("genai", cls.__name__)

        def __getattr__(cls, name):
            raise refusal(cls.__name__, name)


def absent(name: str) -> type:
    """A class that may be named, as scripts do in annotations, but not used."""
    return _Absent(name, (), {})


class Partial:
    """A class that has only a part of its namesake's members. Its subclasses list theirs in `__slots__`."""

    __slots__ = ("__weakref__",)

    # Type checkers would accept any name if they saw these.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise refusal(type(self).__name__, name)

        def __setattr__(self, name, value):
            try:
                super().__setattr__(name, value)
            except AttributeError:
                raise refusal(type(self).__name__, name) from None
