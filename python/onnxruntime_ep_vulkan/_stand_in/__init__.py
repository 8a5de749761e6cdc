"""Makes vonnx answer to another provider's name, for programs that cannot be edited."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from . import genai, imports, request, sessions, tensors

_VARIABLE = "VONNX_STAND_IN"
_STARTUP = str(Path(__file__).resolve().parent / "startup")


def stand_in(*providers: str, options: Mapping[str, object] | None = None, keep_on_cpu: Iterable[str] = ()) -> None:
    """Run on Vulkan what this process and its Python children ask of other providers.

    Call it before importing the library that makes the sessions. A later call replaces the settings.

    - `providers`: any of "dml" (the default), "cuda" and "cpu". With "cpu", vonnx goes first in every session.
    - `options`: vonnx's provider options, which prevail over the program's.
    - `keep_on_cpu`: patterns, such as "*vad*", for the paths of models that run on the CPU all the same.
    """
    wanted = request.Request(
        list(providers or ["dml"]),
        {key: str(value) for key, value in (options or {}).items()},
        [keep_on_cpu] if isinstance(keep_on_cpu, str) else list(keep_on_cpu),
    )
    # A child inherits nothing but the environment, however it is started.
    os.environ[_VARIABLE] = wanted.to_json()
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    if _STARTUP not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *folders])
    _start(wanted)


@contextlib.contextmanager
def no_stand_in() -> Iterator[None]:
    """Within this block, the sessions that this thread makes get the providers that they name."""
    token = request.is_suspended.set(True)
    try:
        yield
    finally:
        request.is_suspended.reset(token)


def inherit() -> None:
    """Follows the parent process."""
    if text := os.environ.get(_VARIABLE):
        _start(request.Request.from_json(text))


def _start(wanted: request.Request) -> None:
    is_first = not request.current.providers
    request.current = wanted
    if is_first:
        imports.after("onnxruntime", sessions.patch)
        imports.after("onnxruntime", tensors.patch)
        imports.after("onnxruntime_genai", genai.patch)
