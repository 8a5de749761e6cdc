"""Runs `vonnx selftest` on Mesa's drivers, over mocks of the kernel's. Shaders compile, and nothing executes."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

TARGET = Path(__file__).resolve().parents[2] / "target"
MESA = TARGET / "mesa"
LIBRARIES = MESA / "root/usr/lib/x86_64-linux-gnu"

# As Mesa's mock names them.
AMD = {"vega": "vega10", "rdna2": "navi21", "rdna3": "navi31", "rdna4": "gfx1201"}
# The PCI IDs of Tiger Lake, the Arc A770 and the Arc B580.
INTEL = {"gen12": "9a49", "arc-a": "56a0", "xe2": "e20b"}
GPUS = [*AMD, *INTEL]


def compile_cases(gpu: str, options: list[str]) -> dict[str, Any]:
    """The self-test's report, which also stays in target/mesa."""
    if gpu in AMD:
        driver, mock, identity = "radeon", LIBRARIES / "libamdgpu_noop_drm_shim.so", {"AMDGPU_GPU_ID": AMD[gpu]}
    else:
        driver, mock, identity = "intel", MESA / "mock_i915.so", {"MOCK_I915_DEVICE": INTEL[gpu]}
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("VK_", "VONNX_", "LD_"))}
    environment |= identity | {
        "VK_DRIVER_FILES": str(MESA / f"root/usr/share/vulkan/icd.d/{driver}_icd.json"),
        "VK_LAYER_PATH": str(MESA),
        "VK_INSTANCE_LAYERS": "VK_LAYER_VONNX_idle",
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
        "MESA_SHADER_CACHE_DISABLE": "true",
    }
    path = MESA / f"{gpu}.json"
    path.unlink(missing_ok=True)
    loader = [LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", LIBRARIES, "--preload", mock]
    command = [*map(str, loader), str(TARGET / "debug/vonnx"), "selftest", "--compile-only", "-o", str(path), *options]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if not path.exists():
        raise SystemExit(f"{gpu}: vonnx did not start:\n{ran.stderr}")
    report: dict[str, Any] = json.loads(path.read_text())
    if report["running"]:
        raise SystemExit(f"{gpu}: vonnx ended with status {ran.returncode} in {report['running']}:\n{ran.stderr}")
    return report
