"""Copies go to a tensor's owner and wait for its last writer, and tensors that are bound to the GPU stay there."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

from harness import parse, random, vulkan_session
from plugin_support import (
    CPU_NODE,
    KIB,
    ON_CPU,
    affine,
    affine_model,
    counting,
    device_id,
    empty_on_gpu,
    first_output,
    hook,
    run_on_gpu,
    to_gpu,
    to_host,
    whole_numbers,
)

LENGTHS = [3, 300_001]


def orphan(x, options):
    """affine(x), on the GPU, from a session that has been released."""
    session = vulkan_session(affine_model(), options)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "gpu", device_id())
    session.run_with_iobinding(binding)
    return first_output(binding)


@pytest.mark.parametrize(("length", "submissions"), [(8 * KIB, 1), (128 * KIB, 3)])
def test_a_run_reads_inputs_in_place_and_submits_again_only_for_large_outputs(length, submissions, route):
    model = parse("(float[N] a, float[N] b) => (float[N] s, float[N] p) { s = Add(a, b)  p = Mul(a, b) }")
    session, anchor = vulkan_session(model, {"streams": 1, **route}), empty_on_gpu([1])
    a, b = whole_numbers(length), whole_numbers(length, seed=1)
    session.run(None, {"a": b, "b": b})
    before = hook("submissions", anchor.data_ptr())
    with counting() as rise:
        assert_array_equal(session.run(None, {"a": a, "b": b}), [a + b, a * b])
    assert 1 <= hook("submissions", anchor.data_ptr()) - before <= submissions
    assert rise["lent_bytes"] == a.nbytes + b.nbytes
    assert rise["allocations"] == 0


@pytest.mark.parametrize("length", LENGTHS)
def test_a_bound_input_is_a_copy(length, route):
    session, x = vulkan_session(affine_model(), route), whole_numbers(length)
    binding, changed = session.io_binding(), x.copy()
    binding.bind_cpu_input("x", changed)
    binding.bind_output("y")
    for _ in range(2):
        changed[:] = 0
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], affine(x))


@pytest.mark.parametrize("length", LENGTHS)
def test_a_tensor_goes_from_session_to_session_on_the_gpu(length, route):
    sessions, x = [vulkan_session(affine_model(), route) for _ in range(3)], whole_numbers(length)
    value, copy = to_gpu(x), empty_on_gpu(x.shape)
    with counting() as rise:
        for session in sessions:
            value = run_on_gpu(session, value)
        ort.copy_tensors([value], [copy])
    assert rise["host_bytes"] == 0
    assert_array_equal(to_host(copy), affine(affine(affine(x))))


@pytest.mark.parametrize("length", LENGTHS)
def test_bound_tensors_are_reused_with_new_contents(length, route):
    session, source, target = vulkan_session(affine_model(), route), empty_on_gpu([length]), empty_on_gpu([length])
    for seed in range(3):
        x = whole_numbers(length, seed)
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(x)], [source])
        assert_array_equal(to_host(run_on_gpu(session, source, into=target)), affine(x))


@pytest.mark.parametrize("mode", [ort.ExecutionMode.ORT_SEQUENTIAL, ort.ExecutionMode.ORT_PARALLEL], ids=str)
@pytest.mark.parametrize("before", ["a = Identity(x)", "n = Neg(x)  a = Abs(n)"], ids=["alone", "split"])
@pytest.mark.parametrize("length", [8 * KIB, 128 * KIB])
def test_the_result_of_a_cpu_node_can_be_bound_to_the_gpu(length, before, mode, route):
    """ONNX Runtime copies it as it does an input, but frees it before the run ends, so it must not be borrowed."""
    options = ort.SessionOptions()
    options.execution_mode, options.inter_op_num_threads, options.enable_cpu_mem_arena = mode, 2, False
    model = parse(f"(float[N] x) => (float[N] y) {{ {before}  y = {CPU_NODE}(a) }}")
    session, x = vulkan_session(model, route, on_cpu=ON_CPU, session_options=options), abs(whole_numbers(length))
    for _ in range(3):
        with counting() as rise:
            value = run_on_gpu(session, ort.OrtValue.ortvalue_from_numpy(x))
        assert rise["lent_bytes"] == 0
        with counting() as rise:
            assert_array_equal(to_host(value), 2 * (x - 1))
        assert rise["host_bytes"] == x.nbytes, "the result was left on the host"


def test_run_takes_a_tensor_on_the_gpu(route):
    x = whole_numbers(9)
    assert_array_equal(vulkan_session(affine_model(), route).run(None, {"x": to_gpu(x)})[0], affine(x))


def test_a_copy_goes_to_the_owner_whichever_session_came_last(route):
    x = whole_numbers(9)
    with counting() as alive:
        owner = vulkan_session(affine_model(), route)
        value = run_on_gpu(owner, to_gpu(x))
        later = vulkan_session(affine_model(), route)
        later.run(None, {"x": x})
    assert alive["providers"] == 2
    with counting() as rise:
        del later
        assert_array_equal(to_host(value), affine(x))
    assert (rise["providers"], rise["owner_copies"], rise["fallback_copies"]) == (-1, 1, 0)


@pytest.mark.parametrize("length", LENGTHS)
def test_a_tensor_outlives_its_session(length, route):
    x = whole_numbers(length)
    with counting() as rise:
        value = orphan(x, route)
    assert rise["providers"] == 0
    with counting() as rise:
        assert_array_equal(to_host(value), affine(x))
    assert (rise["owner_copies"], rise["fallback_copies"]) == (0, 1)
    assert_array_equal(to_host(run_on_gpu(vulkan_session(affine_model(), route), value)), affine(affine(x)))


def test_a_copy_from_host_to_host():
    device_id()
    x = whole_numbers(9)
    with counting() as rise:
        assert_array_equal(to_host(ort.OrtValue.ortvalue_from_numpy(x)), x)
    assert rise["fallback_copies"] == 1


def test_a_copy_between_sizes_is_an_error():
    with pytest.raises(Exception, match=r"(?i)size|bytes"):
        ort.copy_tensors([to_gpu(whole_numbers(9))], [empty_on_gpu([8])])


@pytest.mark.parametrize("reader", ["the host", "a copy on the GPU", "another session"])
@pytest.mark.parametrize("home", ["the producer", "another session", "a released session", "no session"])
def test_a_reader_waits_for_a_producer_that_is_held_back(home, reader, route):
    producer, consumer = (vulkan_session(affine_model(), route) for _ in range(2))
    old, new = whole_numbers(5000), whole_numbers(5000, seed=1)
    source, spare = to_gpu(new), to_gpu(old)
    producers_own, consumers_own = (run_on_gpu(session, spare) for session in (producer, consumer))
    tensor = {
        "the producer": producers_own,
        "another session": consumers_own,
        "a released session": orphan(old, route),
        "no session": to_gpu(old),
    }[home]

    def read():
        if reader == "a copy on the GPU":
            ort.copy_tensors([tensor], [spare])
            return to_host(spare)
        return to_host(tensor) if reader == "the host" else (consumer.run(None, {"x": tensor})[0] - 1) / 2

    # A first use may allocate, and so wait for the held queue whether or not it waits for the writer.
    read()
    with ThreadPoolExecutor(1) as pool:
        hook("hold", producers_own.data_ptr())
        try:
            producing = pool.submit(run_on_gpu, producer, source, into=tensor)
            for _ in range(30_000):
                if hook("is_being_written", tensor.data_ptr()) or producing.done():
                    break
                time.sleep(0.001)
            assert hook("is_being_written", tensor.data_ptr())
        finally:
            hook("release_after", 100)
        assert_array_equal(read(), affine(new))
        producing.result()


@pytest.mark.parametrize("session_count", [1, 4])
def test_many_threads_run_at_once(session_count, route):
    sessions = [vulkan_session(affine_model(), route) for _ in range(session_count)]

    def work(thread):
        for turn in range(12):
            x = whole_numbers([7, 5_000, 80_000][turn % 3], seed=100 * thread + turn)
            first, second = sessions[thread % session_count], sessions[(thread + turn) % session_count]
            assert_array_equal(first.run(None, {"x": x})[0], affine(x))
            assert_array_equal(to_host(run_on_gpu(second, run_on_gpu(first, to_gpu(x)))), affine(affine(x)))

    with counting() as rise, ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert rise["allocations"] == 0


def test_sessions_come_and_go_while_others_run(route):
    def work(thread):
        for turn in range(4):
            x = random(50, dtype=np.int8, seed=10 * thread + turn).astype(np.float32)
            assert_array_equal(to_host(orphan(x, route)), affine(x))

    with counting() as rise, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert rise["providers"] == rise["allocations"] == 0
