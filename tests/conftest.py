"""Set-up for every test. They use the installed package, or else the one that `scripts/develop` builds."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("VONNX_VALIDATE", "1")
if importlib.util.find_spec("onnxruntime_ep_vulkan") is None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
pytest.register_assert_rewrite("generation", "harness", "plugin_support")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that take minutes or gigabytes")
    parser.addoption("--imitate", metavar="DEVICE", help="one of the imitated devices in docs/devices.md")
    parser.addoption("--seed", type=int, default=0, help="picks the cases of test_sweep.py")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes minutes or gigabytes; runs only with --long")
    if name := config.getoption("--imitate"):
        importlib.import_module("plugin_support").imitate(name)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(params=["direct", "staged"])
def route(request):
    """Provider options for both ways to the GPU's memory. Software devices take the staged one only when told to."""
    return {"force_staging": "1"} if request.param == "staged" else {}
