"""Carries `stand_in` into child processes: it puts this folder on their PYTHONPATH, so Python runs this at start."""

import importlib
import importlib.util
import sys
from pathlib import Path


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    # The child may be the Python of another environment.
    if importlib.util.find_spec("onnxruntime_ep_vulkan"):
        importlib.import_module("onnxruntime_ep_vulkan._stand_in").inherit()
    # This module hides the installation's own, which must still run.
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _start()
