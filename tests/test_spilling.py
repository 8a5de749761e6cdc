"""Models larger than the GPU: weights that have no room there are read from host memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime_ep_vulkan as vk
import pytest

from command import succeeds
from harness import assert_close, check, cpu_session, parse, random, vulkan_session
from plugin_support import CPU_NODE, KIB, MIB, ON_CPU, layers_model

# Each of the layers' weights takes 1 MiB.
WIDTH, DEPTH = 512, 6
SMALL = {"h0": random(2, WIDTH)}


@pytest.fixture(autouse=True)
def _start_with_no_device():
    gc.collect()
    assert vk.memory_stats()["reserved"] == 0, "an earlier test left a session or a tensor alive"


def spilled():
    return vk.memory_stats()["spilled"]


@pytest.mark.parametrize("allocator", ["pooled", "bucketized"])
def test_weights_beyond_the_limit_are_in_host_memory_and_one_warning_says_so(route, allocator, capfd):
    limit = 5 * MIB // 2
    options = {"gpu_mem_limit": limit, "allocator": allocator, **route}
    session = check(layers_model(WIDTH, DEPTH), SMALL, SMALL, options=options)
    assert (spilled(), vk.memory_stats()["in_use"]) == (4 * MIB, 2 * MIB)
    assert vk.memory_stats()["peak"] <= limit
    assert capfd.readouterr().err.count("2.0 MiB of its weights are on the GPU, and 4.0 MiB are in host memory") == 1
    del session
    gc.collect()
    assert spilled() == 0


def test_weights_make_way_for_a_large_run_and_return_after_it(route):
    model, limit = layers_model(WIDTH, DEPTH), 13 * MIB // 2
    session = check(model, SMALL, options={"gpu_mem_limit": limit, **route})
    (expected,) = session.run(None, SMALL)
    with pytest.raises(Exception, match="out of GPU memory"):
        session.run(None, {"h0": random(4 * KIB, WIDTH)})
    assert spilled() == 0, "they moved for a run that could not fit anyway"
    large = {"h0": random(300, WIDTH)}
    assert_close(session.run(None, large)[0], cpu_session(model).run(None, large)[0])
    assert spilled() > 0
    for _ in range(8):
        assert np.array_equal(session.run(None, SMALL)[0], expected)
    assert (spilled(), vk.memory_stats()["peak"] <= limit) == (0, True)


def test_weights_stay_put_when_large_and_small_runs_take_turns():
    """As prompts and short replies do."""
    session = vulkan_session(layers_model(WIDTH, DEPTH), {"gpu_mem_limit": 13 * MIB // 2})
    after_small_runs = []
    for small_runs in (8, 8, 8, 64):
        for feed in [{"h0": random(300, WIDTH)}] + [SMALL] * small_runs:
            session.run(None, feed)
        after_small_runs.append(spilled() > 0)
    assert after_small_runs == [False, True, True, False]


@pytest.mark.parametrize("table_first", [True, False])
def test_a_table_that_is_only_looked_up_gives_its_place_to_a_product(table_first):
    inputs = "int64[N] ids" if table_first else f"float[N, {WIDTH}] x, int64[N] ids"
    nodes = "x = Gather(table, ids)  y = MatMul(x, w)"
    nodes = nodes if table_first else "p = MatMul(x, w)  r = Gather(table, ids)  y = Concat<axis = 0>(p, r)"
    model = parse(
        f"({inputs}) => (float[M, {WIDTH}] y) {{ {nodes} }}", table=random(768, WIDTH), w=random(WIDTH, WIDTH) / 20
    )
    feed = {"ids": np.array([5, 700])} | ({} if table_first else {"x": SMALL["h0"]})
    session = check(model, feed, options={"gpu_mem_limit": 2 * MIB})
    assert (spilled(), bool(session)) == (3 * MIB // 2, True)


def test_runs_on_other_threads_stay_right_while_weights_move():
    model = layers_model(WIDTH, DEPTH)
    session = vulkan_session(model, {"gpu_mem_limit": 6 * MIB + 64 * KIB})
    feeds = [{"h0": random(rows, WIDTH)} for rows in (2, 40)]
    expected = [cpu_session(model).run(None, feed)[0] for feed in feeds]
    turns = [int(turn % 12 == 11) for turn in range(48)]
    with ThreadPoolExecutor(3) as pool:
        for turn, (got,) in zip(turns, pool.map(lambda turn: session.run(None, feeds[turn]), turns), strict=True):
            assert_close(got, expected[turn])


@pytest.mark.parametrize("differs", [False, True])
def test_a_weight_that_two_partitions_share_is_stored_once(differs):
    first = random(WIDTH, WIDTH) / 20
    second = first.copy()
    second[77, 77] += differs
    nodes = f"p = MatMul(h0, first)  q = {CPU_NODE}(p)  y = MatMul(q, {'second' if differs else 'first'})"
    weights = {"first": first, "second": second} if differs else {"first": first}
    model = parse(f"(float[N, {WIDTH}] h0) => (float[N, {WIDTH}] y) {{ {nodes} }}", **weights)
    session = check(model, SMALL, on_cpu=ON_CPU)
    assert (vk.memory_stats()["in_use"], bool(session)) == ((1 + differs) * MIB, True)


@pytest.mark.parametrize("first", ["Gather(w, ids)", "MatMul(x, w)", "Gemm<transB = 1>(x, w)"])
@pytest.mark.parametrize("second", ["MatMul(q, w)", "Gemm<transB = 1>(q, w)"])
def test_a_shared_weight_is_stored_once_however_each_partition_would_pack_it(first, second):
    nodes = f"p = {first}  q = {CPU_NODE}(p)  y = {second}"
    model = parse(
        f"(int64[N] ids, float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ {nodes} }}", w=random(WIDTH, WIDTH) / 20
    )
    session = check(model, {"ids": np.array([5, 500]), "x": SMALL["h0"]}, on_cpu=ON_CPU)
    assert (vk.memory_stats()["in_use"], bool(session)) == (MIB, True)


def test_explain_says_where_the_weights_are(tmp_path):
    onnx.save(layers_model(WIDTH, DEPTH), tmp_path / "model.onnx")
    output = succeeds("explain", tmp_path / "model.onnx", "--gpu-mem-limit=2560KiB")
    assert "6.0 MiB: 2.0 MiB on the GPU and 4.0 MiB in host memory" in output
