"""Imports ONNX Runtime, or says why it cannot be used."""

import importlib
import re
from importlib import metadata
from types import ModuleType

_OLDEST = (1, 25)


def load() -> ModuleType:
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise RuntimeError(f"ONNX Runtime cannot be imported ({error}). {_remedy()}") from error
    # What is left of a folder whose files were deleted still imports, as an empty namespace package.
    version = getattr(runtime, "__version__", None)
    if version is None:
        raise RuntimeError(f"ONNX Runtime's files are missing. {_remedy()}")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise RuntimeError(f"vonnx needs ONNX Runtime 1.25 or later, but this is {version}. {_remedy()}")
    return runtime


def _remedy() -> str:
    builds = sorted({"onnxruntime", *metadata.packages_distributions().get("onnxruntime", [])})
    return (
        "Its builds, such as onnxruntime and onnxruntime-directml, share one folder: installing one overwrites the "
        f"other's files, and uninstalling one deletes them. Run `pip uninstall -y {' '.join(builds)}`, "
        "then `pip install onnxruntime`."
    )
