"""Long runs, cancelled runs and failing drivers, through ONNX Runtime."""

import contextlib
import gc
import itertools
import re
import threading
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest
from onnxruntime_ep_vulkan import genai

from harness import assert_close, const, cpu_session, op_model, parse, random, vulkan_session
from plugin_support import (
    CPU_NODE,
    MIB,
    ON_CPU,
    affine,
    affine_model,
    counters,
    empty_on_gpu,
    hook,
    in_new_process,
    layers_model,
    python,
    to_gpu,
    to_host,
    whole_numbers,
)

UNLIMITED = 2**62


class Device:
    """The default device, by way of a tensor that keeps it open."""

    def __init__(self):
        vk.register()
        self.anchor = to_gpu(random(1))

    def ask(self, name, *arguments):
        return hook(name, self.anchor.data_ptr(), *arguments)

    @contextlib.contextmanager
    def budget(self, work):
        self.ask("fix_budget", work)
        try:
            yield
        finally:
            self.ask("fix_budget", 0)

    def counted(self, action):
        """How many submissions it makes, and its result."""
        before = self.ask("submissions")
        result = action()
        return self.ask("submissions") - before, result

    @contextlib.contextmanager
    def after_submissions(self, count, action):
        """Has another thread act when `count` more have been made."""
        goal, is_over = self.ask("submissions") + count, threading.Event()

        def wait():
            while self.ask("submissions") < goal and not is_over.is_set():
                time.sleep(0.001)
            action()

        thread = threading.Thread(target=wait)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()


@pytest.fixture
def device():
    return Device()


def heavy_kernels():
    """Each with its multiply-adds, or else its elements."""
    half = {"dtype": np.float16}
    quantized = [random(300, 64), const(random(256, 2, 16, dtype=np.uint8)), const(random(256, 2))]
    n_bits = {"K": 64, "N": 256, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
    return {
        "product": (op_model("MatMul", [random(4, 500, 64), random(4, 64, 500)]), 4 * 500 * 64 * 500),
        "f16 product": (op_model("MatMul", [random(900, 64, **half), const(random(64, 900, **half))]), 900 * 64 * 900),
        "quantised product": (op_model("MatMulNBits", quantized, **n_bits), 300 * 64 * 256),
        "convolution": (op_model("Conv", [random(1, 8, 130, 130), const(random(16, 8, 3, 3))]), 128 * 128 * 16 * 72),
        "attention": (
            op_model("Attention", [random(2, 8, 200, 16, seed=at) for at in range(3)], opset=23),
            200**2 * 512,
        ),
        "rows": (op_model("Softmax", [random(2000, 50)]), 2000 * 50),
        "parts": (op_model("Concat", [random(300, 400), random(1, 400), random(90, 400)], axis=0), 391 * 400),
        "stages": (op_model("CumSum", [random(3, 70_000), const(1)]), 3 * 70_000),
    }


@pytest.mark.parametrize("name", heavy_kernels())
def test_a_dispatch_that_is_cut_gives_the_same_bits(name, device):
    (model, feeds), work = heavy_kernels()[name]
    session, negated = vulkan_session(model), {name: -array for name, array in feeds.items()}
    with device.budget(UNLIMITED):
        session.run(None, feeds)
        whole, [expected] = device.counted(lambda: session.run(None, feeds))
        # A workgroup that is left out must not find the right result there already.
        session.run(None, negated)
    # Matrix units count a multiply-add as a quarter.
    with device.budget(work // 16):
        cut, [actual] = device.counted(lambda: session.run(None, feeds))
    assert actual.tobytes() == expected.tobytes()
    assert cut > whole


def test_a_grid_of_more_workgroups_than_some_devices_have_in_a_row_is_cut(device):
    model = parse("(uint8[A, 1] a, uint8[1, B] b) => (uint8[A, B] y) { y = BitwiseXor(a, b) }")
    a, b = random(8501, 1, dtype=np.uint8), random(1, 8501, dtype=np.uint8)
    with device.budget(a.size * b.size * 3):
        cut, [actual] = device.counted(lambda: vulkan_session(model).run(None, {"a": a, "b": b}))
    assert cut > 4
    assert np.array_equal(actual, a ^ b)


def test_submissions_follow_operations_rather_than_bytes(device):
    """Both products read and write about as much."""

    def submissions(m, k, n):
        model, feeds = op_model("MatMul", [random(m, k), random(k, n)])
        return device.counted(lambda: vulkan_session(model).run(None, feeds))[0]

    with device.budget(30_000_000):
        assert submissions(512, 512, 512) >= submissions(1, 512, 1536) + 3


@pytest.mark.parametrize("options", [{}, {"streams": "3", "force_staging": "1"}], ids=["plain", "staged lanes"])
def test_a_run_gives_the_same_bits_wherever_it_is_cut(options, device):
    text = """(float[N, 64] x) => (float[N, 64] y) {
        a = MatMul(x, v)  b = MatMul(x, w)  c = MatMul(a, w)  d = Softmax(b)  e = MatMul(d, v)  y = Add(c, e)
    }"""
    model, feeds = parse(text, v=random(64, 64), w=random(64, 64, seed=1)), {"x": random(600, 64)}
    session, counts = vulkan_session(model, options), []
    with device.budget(UNLIMITED):
        [expected] = session.run(None, feeds)
    assert_close(expected, cpu_session(model).run(None, feeds)[0], 1e-4)
    for budget in 20_000_000, 10_000_000, 1_000_000:
        with device.budget(budget):
            session.run(None, {"x": -feeds["x"]})
            count, [actual] = device.counted(lambda: session.run(None, feeds))
        assert actual.tobytes() == expected.tobytes()
        counts.append(count)
    assert 1 < counts[0] < counts[1] < counts[2]


def test_a_large_copy_is_cut(device):
    data = np.arange(33 * MIB, dtype=np.uint32).view(np.float32)
    source, target = to_gpu(data), empty_on_gpu(data.shape)
    assert device.counted(lambda: ort.copy_tensors([source], [target]))[0] == 2
    assert np.array_equal(to_host(target).view(np.uint32), data.view(np.uint32))


def loop_model():
    return parse("""(float[N] x, int64 trips) => (float[N] y) {
        y = Loop(trips, , x) <body = step (int64 i, bool go, float[N] v) => (bool on, float[N] next) {
            on = Identity(go)  next = Neg(v)
        }>
    }""")


def test_a_token_ends_an_endless_loop_and_the_session_lives_on(device):
    session, x = vulkan_session(loop_model()), random(5)
    before = vk.memory_stats()["in_use"]
    with vk.CancelToken() as token, device.after_submissions(5, token.cancel):
        with pytest.raises(Exception, match="cancelled"):
            session.run(None, {"x": x, "trips": np.array(2**62)})
        assert token.is_cancelled()
    assert vk.memory_stats()["in_use"] == before
    assert_close(session.run(None, {"x": x, "trips": np.array(3)})[0], -x)


def test_a_token_ends_a_run_between_its_submissions(device):
    model = layers_model(64, depth=100)
    session, feeds = vulkan_session(model), {"h0": random(20_000, 64)}
    with (
        device.budget(1),
        vk.CancelToken() as token,
        device.after_submissions(20, token.cancel),
        pytest.raises(Exception, match="cancelled"),
    ):
        session.run(None, feeds)
    feeds = {"h0": random(3, 64)}
    assert_close(session.run(None, feeds)[0], cpu_session(model).run(None, feeds)[0], 1e-3)


def test_a_token_cancels_loads_and_generators_but_only_on_the_thread_that_watches_it():
    session, x, results = vulkan_session(affine_model()), whole_numbers(4), []
    model = genai.Model(str(Path(__file__).parent / "exports/genai/llama-cpu-fp32"))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    with vk.CancelToken() as token:
        token.cancel()
        for action in lambda: vulkan_session(layers_model(64)), lambda: generator.append_tokens([5, 6]):
            with pytest.raises(Exception, match="cancelled"):
                action()
        other = threading.Thread(target=lambda: results.extend(session.run(None, {"x": x})))
        other.start()
        other.join()
    assert_close(results[0], affine(x))
    assert generator.token_count() == 0


def test_terminate_takes_effect_only_between_partitions(device):
    """No function of ONNX Runtime's tells a plugin of the flag. If this loop ever ends, the manual is out of date."""
    session, options, x = vulkan_session(loop_model()), ort.RunOptions(), random(5)
    with (
        vk.CancelToken() as token,
        device.after_submissions(5, lambda: setattr(options, "terminate", True)),
        device.after_submissions(200, token.cancel),
        pytest.raises(Exception, match="cancelled"),
    ):
        session.run(None, {"x": x, "trips": np.array(2**62)}, options)
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, {"x": x, "trips": np.array(1)}, options)
    options.terminate = False
    assert_close(session.run(None, {"x": x, "trips": np.array(1)}, options)[0], -x)


def fail_at_calls(stride, loses_device, options):
    """The model has two partitions with a node of the CPU's between them, and the second has two stages."""
    text = f"""(float[N, 16] x) => (float[M] y) {{
        p = MatMul(x, w)  s = {CPU_NODE}(p)  kept = Greater(s, zero)  flat = Reshape(kept, all)  y = Compress(s, flat)
    }}"""
    model = parse(text, w=np.sign(random(16, 16)), zero=np.float32(0), all=np.array([-1]))
    feeds = {"x": np.sign(random(5000, 16))}
    [expected] = cpu_session(model).run(None, feeds)

    def attempt():
        try:
            assert_close(vulkan_session(model, options, on_cpu=ON_CPU).run(None, feeds)[0], expected)
        except AssertionError:
            raise
        except Exception as error:
            return str(error)
        return None

    for successes in itertools.count(0, stride):
        device = Device()
        held = vk.memory_stats()["in_use"]
        device.ask("keep_failing_after", successes, loses_device)
        message = attempt()
        if device.ask("cancel_failure"):
            assert message is None
            assert successes > 15
            return
        assert re.search("GPU was lost" if loses_device else "out of GPU memory|OUT_OF_DEVICE_MEMORY", message or "")
        gc.collect()
        assert (vk.memory_stats()["in_use"], counters()["providers"], counters()["allocations"]) == (held, 0, 1)
        if successes % 8 == 0:
            assert attempt() is None, "with the old tensor alive"
        del device
        assert vk.memory_stats()["reserved"] == 0


@pytest.mark.parametrize(("loses_device", "options"), [(False, {"force_staging": "1"}), (True, {})])
@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.long)])
def test_a_failure_at_any_call_is_an_error_that_leaks_nothing(stride, loses_device, options):
    in_new_process(f"import test_faults; test_faults.fail_at_calls({stride}, {loses_device}, {options})")


def test_a_short_soak():
    result = python(Path(__file__).with_name("soak.py"), "--seconds", 3, "--threads", 4, "--grace", 600)
    assert (result.returncode, result.stdout[-7:]) == (0, "passed\n"), result.stdout + result.stderr
