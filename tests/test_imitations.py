"""vonnx behind the heaps, limits and missing features of other devices. `pytest --imitate NAME` runs any test so."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime_ep_vulkan as vk
import pytest

from harness import check, parse, random, vulkan_session
from plugin_support import KIB, MIB, affine_model, empty_on_gpu, imitate, layers_model, whole_numbers

DEVICES = ["card", "amd-laptop", "intel-laptop"]
TESTS = Path(__file__).parent


@pytest.fixture
def device(request):
    gc.collect()
    assert vk.memory_stats()["reserved"] == 0, "an earlier test left a session or a tensor alive"
    imitate(request.param)
    yield
    imitate(request.config.getoption("--imitate"))


def on(*names):
    return pytest.mark.parametrize("device", names, indirect=True)


@on(*DEVICES)
def test_data_of_every_size_arrives_and_returns(device):
    check(affine_model(), *({"x": whole_numbers(count)} for count in (3, 100 * KIB + 1, 3 * MIB + 5)))


@on("amd-laptop")
def test_a_small_local_heap_does_not_bound_an_integrated_gpu(device):
    tensor = empty_on_gpu([75 * MIB])
    assert (vk.memory_stats()["in_use"], tensor.shape()) == (300 * MIB, [75 * MIB])


@on("intel-laptop")
def test_doubles_are_left_to_the_cpu_where_the_device_lacks_them(device):
    with pytest.raises(Exception, match="CPU"):
        vulkan_session(parse("(double[N] x) => (double[N] y) { y = Neg(x) }"))


@on("toy-card")
def test_scratch_may_exceed_the_largest_buffer(device):
    """Three results of 7 MiB are alive at once, and a buffer holds 16."""
    nodes = "a = MatMul(x, up)  b = CumSum(a, one)  c = CumSum(b, one)  s = Sum(a, b, c)  y = ReduceMax(s, ones)"
    constants = {"up": np.eye(4, 8, dtype=np.float32), "one": np.int64(1), "ones": np.array([1])}
    model = parse(f"(float[N, 4] x) => (float[N, 1] y) {{ {nodes} }}", **constants)
    session = check(model, {"x": random(224 * KIB, 4)})
    assert (vk.memory_stats()["peak"] >= 21 * MIB, bool(session)) == (True, True)


@on("toy-card")
def test_sessions_beyond_the_drivers_budget_take_turns_on_the_gpu(device):
    """Each has 48 MiB of weights, and the GPU has 80."""
    feed = {"h0": random(1, KIB)}
    sessions = [check(layers_model(KIB, 12), feed) for _ in range(2)]
    stats = vk.memory_stats()
    assert stats["in_use"] + stats["spilled"] == 96 * MIB
    assert 56 * MIB <= stats["in_use"] <= 80 * MIB
    before = [session.run(None, feed)[0] for session in sessions]
    tensors = [empty_on_gpu([3 * MIB]) for _ in range(3)]
    assert vk.memory_stats()["in_use"] <= 80 * MIB
    assert all(np.array_equal(session.run(None, feed)[0], old) for session, old in zip(sessions, before, strict=True))
    assert vk.memory_stats()["spilled"] >= 96 * MIB - (80 - 12 * len(tensors)) * MIB


@pytest.mark.long
@pytest.mark.parametrize("name", DEVICES)
def test_operators_and_real_models(name):
    files = [*sorted(TESTS.glob("test_ops_*.py")), TESTS / "test_models.py", TESTS / "test_generation.py"]
    subprocess.run([sys.executable, "-m", "pytest", "-q", f"--imitate={name}", *files], check=True)
