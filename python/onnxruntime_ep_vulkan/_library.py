"""The native library. ONNX Runtime loads the same file, so both see the same devices."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path

_Report = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_uint64)


def path() -> Path:
    folder = Path(__file__).resolve().parent / "_native"
    for file in sorted(folder.glob("*")):
        if file.suffix in (".so", ".dll", ".dylib") and file.exists():
            return file
    raise RuntimeError(f"there is no native library in {folder}: build it with `pip install .` or `scripts/develop`")


@functools.cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(path()))
    library.vonnx_python_memory_stats.restype = library.vonnx_python_trim.restype = None
    return library


def is_loaded() -> bool:
    """Whether anything in this process has loaded it. Not for Windows."""
    try:
        ctypes.CDLL(str(path()), os.RTLD_NOLOAD)
    except (OSError, RuntimeError):
        return False
    return True


def figures(function: Callable[[object], None]) -> dict[str, int]:
    """Collects the named numbers that a native function reports."""
    found: dict[str, int] = {}
    function(_Report(lambda name, value: found.update({name.decode(): value})))
    return found
