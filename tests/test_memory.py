"""How much GPU memory sessions hold, and what happens when it runs out."""

import gc
import sys

import numpy as np
import onnxruntime_ep_vulkan as vk
import pytest

from harness import assert_close, check, cpu_session, parse, random, vulkan_session
from plugin_support import (
    CPU_NODE,
    KIB,
    MIB,
    ON_CPU,
    affine,
    affine_model,
    empty_on_gpu,
    layers_model,
    run_on_gpu,
    to_gpu,
    to_host,
    whole_numbers,
)


@pytest.fixture(autouse=True)
def _start_with_no_device():
    # pytest leaves the frames of a failed test here, for debuggers.
    sys.last_exc = sys.last_value = sys.last_traceback = None
    gc.collect()
    assert vk.memory_stats()["reserved"] == 0, "an earlier test left a session or a tensor alive"


def wide_model(width):
    """Small inputs and outputs around an N x `width` intermediate result."""
    text = "(float[N, 4] x) => (float[N, 4] y) { p = MatMul(x, up)  h = Tanh(p)  y = MatMul(h, down) }"
    return parse(text, up=random(4, width), down=random(width, 4) / np.float32(width))


def test_sessions_that_run_in_turn_share_scratch(route):
    feed, scratch = {"x": random(4 * KIB, 4)}, 64 * MIB
    sessions = [vulkan_session(wide_model(width), route) for width in (4 * KIB, 3 * KIB, 4 * KIB)]
    sessions[0].run(None, feed)
    alone = vk.memory_stats()
    assert alone["peak"] >= scratch
    for session in sessions * 2:
        session.run(None, feed)
    together = vk.memory_stats()
    assert together["peak"] < alone["peak"] + scratch / 8
    assert together["reserved"] < alone["reserved"] + scratch / 2
    assert together["in_use"] < scratch / 8

    vk.trim()
    assert vk.memory_stats()["reserved"] <= together["reserved"] - scratch / 2


@pytest.mark.parametrize("allocator", ["pooled", "bucketized"])
def test_a_steady_run_asks_the_driver_for_nothing(allocator, route):
    options = {"allocator": allocator, **route}
    split = parse(f"(float[N] x) => (float[N] y) {{ a = Tanh(x)  b = {CPU_NODE}(a)  y = Mul(a, b) }}")
    layers, halves = vulkan_session(layers_model(32), options), vulkan_session(split, options, on_cpu=ON_CPU)
    small, large, long = random(2, 32), random(4 * KIB, 32), random(100_000)
    on_gpu = to_gpu(large)

    def run_each_way():
        layers.run(None, {"h0": small})
        layers.run(None, {"h0": large})
        halves.run(None, {"x": long})
        to_host(run_on_gpu(layers, on_gpu))
        return vk.memory_stats()["driver_allocations"]

    counts = [run_each_way() for _ in range(12)]
    assert counts[-1] == counts[1] > 0


@pytest.mark.parametrize("runs", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_reserved_memory_is_flat_while_shapes_change(runs, route):
    model, most_rows = layers_model(16), 6000
    session, reference, x = vulkan_session(model, route), cpu_session(model), random(most_rows, 16)
    (expected,) = reference.run(None, {"h0": x})
    reserved = []
    for rows in [most_rows, *np.random.default_rng(0).integers(1, most_rows, runs)]:
        assert_close(session.run(None, {"h0": x[:rows]})[0], expected[:rows])
        reserved.append(vk.memory_stats()["reserved"])
    print(f"reserved: {reserved[0]} bytes at first, {reserved[runs // 10]} after a tenth, {max(reserved)} at most")
    assert max(reserved) == reserved[runs // 10]


OUT_OF_MEMORY = rf"out of GPU memory: asked for \d+ bytes with \d+ in use and a limit of {8 * MIB}"


def test_a_run_over_the_limit_fails_and_the_next_succeeds(route):
    model, small = wide_model(KIB), {"x": random(100, 4)}
    session = check(model, small, options={"gpu_mem_limit": 8 * MIB, **route})
    before = vk.memory_stats()["in_use"]
    for _ in range(2):
        with pytest.raises(Exception, match=OUT_OF_MEMORY):
            session.run(None, {"x": random(4 * KIB, 4)})
        assert vk.memory_stats()["in_use"] == before
        assert_close(session.run(None, small)[0], cpu_session(model).run(None, small)[0])
    assert vk.memory_stats()["peak"] <= 8 * MIB


def test_the_tensors_of_a_session_count_towards_its_limit(route):
    session, x = vulkan_session(affine_model(), {"gpu_mem_limit": 8 * MIB, **route}), whole_numbers(768 * KIB)
    source = to_gpu(x)
    kept = [run_on_gpu(session, source) for _ in range(2)]
    with pytest.raises(RuntimeError, match=OUT_OF_MEMORY):
        run_on_gpu(session, source)
    with pytest.raises(RuntimeError, match=OUT_OF_MEMORY):
        session.io_binding().bind_cpu_input("x", x)
    kept.pop()
    for value in (run_on_gpu(session, source), *kept):
        assert_close(to_host(value), affine(x))


@pytest.mark.parametrize("size", [250 << 30, 1 << 40])
def test_a_tensor_larger_than_the_device_is_an_error(size):
    session = vulkan_session(affine_model())
    with pytest.raises(Exception, match=r"out of GPU memory|exceeds the largest|too large"):
        run_on_gpu(session, empty_on_gpu([size // 4]))
