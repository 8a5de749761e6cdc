"""vonnx behind the heaps, limits and missing features of other devices. `pytest --imitate NAME` runs any test so."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime_ep_vulkan as vk
import pytest

from command import COMMAND, output_of
from harness import check, check_op, parse, random, run_op, vulkan_session
from plugin_support import KIB, MIB, affine_model, empty_on_gpu, imitate, in_new_process, layers_model, whole_numbers
from test_cache import Conversation, layer, rotating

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


def with_subgroups_of(size):
    """lavapipe's are as wide as the vectors that it compiles for."""
    return {"LP_NATIVE_VECTOR_WIDTH": str(32 * size)}


def test_a_workgroup_may_hold_many_narrow_subgroups():
    """As on lavapipe for ARM, which lets a pipeline ask for at most 32 subgroups of 4."""
    in_new_process('check_op("Softmax", [random(2, 5000)])', env=with_subgroups_of(4))


@on(*DEVICES)
def test_data_of_every_size_arrives_and_returns(device):
    check(affine_model(), *({"x": whole_numbers(count)} for count in (3, 100 * KIB + 1, 3 * MIB + 5)))


@on("amd-laptop")
def test_a_small_local_heap_does_not_bound_an_integrated_gpu(device):
    tensor = empty_on_gpu([75 * MIB])
    assert (vk.memory_stats()["in_use"], tensor.shape()) == (300 * MIB, [75 * MIB])


@on("intel-laptop")
def test_doubles_are_left_to_the_cpu_where_the_device_lacks_them(device):
    check(parse("(double[N] x) => (double[N] y) { y = Neg(x) }"), {"x": np.ones(3)}, on_cpu={"Neg"})


@on("intel-laptop")
def test_ranges_and_powers_of_integers_are_exact_without_doubles(device):
    model = parse("(float limit, float delta) => (y) { y = Range(zero, limit, delta) }", zero=np.float32(0))
    steps = [(0.3, 0.1), (1, 0.1), (2.1, 0.7), (0.9, 0.3), (-0.9, -0.3), (1, 0.5), (-1, 0.5), (0, 1)]
    check(model, *({"limit": np.array(a, np.float32), "delta": np.array(b, np.float32)} for a, b in steps))
    check_op("Pow", [np.array([3, 2**24 + 1, 144, 2], np.int64), np.array([30, 1, 0.5, -1], np.float32)])


@on("amd-laptop")
def test_huge_numbers_divide_exactly_with_neither_exact_division_nor_fma(device):
    a, b = (random(1024, seed=seed) * (np.finfo(np.float32).max / 8) for seed in range(2))
    np.testing.assert_array_equal(run_op("Div", [a, b])[0], a / b)


@on("toy-card", "floor")
def test_half_precision_needs_no_narrow_integers(device):
    """The validation layers would report a shader that had any."""
    text = """(float16[N, 64] x) => (float16[N, 32] y) {
        y = com.microsoft.MatMulNBits<K = 64, N = 32, bits = 4, block_size = 32>(x, w, scales) }"""
    scales = random(32, 2, dtype=np.float16, low=0.01, high=0.03)
    model = parse(text, w=random(32, 2, 16, dtype=np.uint8, low=0, high=256), scales=scales)
    check(model, {"x": random(70, 64, dtype=np.float16)})
    Conversation(layer(rotating(), dtype=np.float16), batch=1, capacity=16).step(1)


EDGES = [0, 1, 2, 7, 63, 2**24 + 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**40 + 2**16 + 1, 0x123456789ABCDEF, 2**63 - 1]


@on("floor")
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_are_exact_where_the_device_has_none(device, dtype):
    edges = np.array(EDGES + [-edge for edge in EDGES[1:]], np.int64).astype(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges[1:]))
    expected = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Mod": a % b, "Div": (a - np.fmod(a, b)) // b}
    expected |= {"Max": np.maximum(a, b), "Less": a < b, "Equal": a == b, "BitwiseXor": a ^ b}
    nodes = "  ".join(f"y{name} = {name}(a, b)" for name in expected)
    kind = np.dtype(dtype).name
    text = f"""({kind}[N] a, {kind}[N] b, float[N] c) => ({", ".join(f"y{name}" for name in expected)}, f, i) {{
        {nodes}  f = Cast<to = 1>(a)  i = Cast<to = {7 if dtype is np.int64 else 13}>(c) }}"""
    floats = a.astype(np.float32) * np.float32(0.75)
    results = vulkan_session(parse(text)).run(None, {"a": a, "b": b, "c": floats})
    for name, actual, wanted in zip(
        [*expected, "f", "i"], results, [*expected.values(), a.astype(np.float32), floats.astype(dtype)], strict=True
    ):
        np.testing.assert_array_equal(actual, wanted, err_msg=name)


@on("floor")
def test_every_f16_is_loaded_and_stored_where_the_device_has_none(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(run_op("Cast", [halves], to=1)[0], halves.astype(np.float32))
    finite = np.unique(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    floats = np.concatenate([finite, ties, np.nextafter(ties, np.float32(0))])
    np.testing.assert_array_equal(run_op("Cast", [floats], to=10)[0], floats.astype(np.float16))


@on("iris", "floor")
def test_indices_masks_and_bytes_need_no_wide_or_narrow_numbers(device):
    """Odd sizes make threads share the words that they write."""
    text = """(int64[N] ids, bool[N, 1] mask, uint8[N, 7] pixels) => (best, dark, bytes) {
        rows = Gather(table, ids)  h = Cast<to = 10>(pixels)  s = Add(rows, h)  m = Where(mask, s, rows)
        y = MatMul(m, w)  f = Cast<to = 1>(y)  best = ArgMax<axis = 1>(f)
        dark = Less(pixels, limit)  bytes = Transpose(pixels) }"""
    table, w = (random(*shape, dtype=np.int8, low=-2, high=3).astype(np.float16) for shape in [(50, 7), (7, 9)])
    feed = {"ids": random(37, dtype=np.int64, low=-50, high=50), "mask": random(37, 1, dtype=np.bool_)}
    check(parse(text, table=table, w=w, limit=np.uint8(40)), feed | {"pixels": random(37, 7, dtype=np.uint8)})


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


@on("toy-card")
@pytest.mark.parametrize("streams", [1, 2])
def test_many_rows_get_the_same_from_weights_that_are_copied_ahead(device, streams):
    """Each of the 12 weights takes 1 MiB."""
    feeds = [{"h0": random(rows, 512)} for rows in (1, 160, 160, 1)]
    session = check(layers_model(512, 12), *feeds, options={"gpu_mem_limit": 9 * MIB, "streams": streams})
    assert (vk.memory_stats()["spilled"] >= 5 * MIB, bool(session)) == (True, True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "subgroup"),
    [
        ("card", 8),
        ("amd-laptop", 4),
        ("intel-laptop", 8),
        ("iris", 8),
        ("floor", 8),
        ("card", 16),
        ("intel-laptop", 16),
    ],
)
def test_operators_and_real_models(name, subgroup):
    environment = os.environ | with_subgroups_of(subgroup)
    if subgroup == 16:
        # lavapipe 26 crashes with vectors so wide, so these take the distribution's driver, as CI's second pass does.
        environment = {key: value for key, value in environment.items() if not key.startswith("VK_")}
        environment |= {"VONNX_VALIDATE": "audit"}
        if "Mesa 22." not in output_of(*COMMAND, "devices", env=environment):
            pytest.skip("only lavapipe 22 is known to have subgroups of 16")
    files = [
        *sorted(TESTS.glob("test_ops_*.py")),
        *(TESTS / f"test_{name}.py" for name in ("cache", "models", "generation")),
    ]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--imitate={name}", *files],
        check=True,
        env=environment,
    )


@on("intel-laptop")
def test_a_fractional_power_that_does_not_fit_its_integer_type_is_as_on_the_cpu(device):
    check_op("Pow", [np.int32([-8, 50_000, 9, 0]), np.float32([0.5, 2.5, 1.5, -0.5])])
