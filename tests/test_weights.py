"""Weights belong to the partition: on the GPU, and no longer on the host."""

import gc

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest
from onnx import TensorProto, helper

from harness import assert_close, check, make_model, parse, random, vulkan_session
from plugin_support import CPU_NODE, KIB, MIB, ON_CPU, counting, in_new_process


@pytest.fixture(params=[5, 20_000], ids=["small", "large"])
def length(request):
    """Small weights are copied from ONNX Runtime; large ones are read in place."""
    return request.param


@pytest.fixture(params=["inline", "external"])
def save(request, tmp_path):
    def save_model(model):
        path = tmp_path / "a model é.onnx"
        onnx.save(model, path, save_as_external_data=request.param == "external", location="its data.bin")
        return path

    return save_model


def feeds(length):
    return [{"x": random(length, seed=seed)} for seed in (1, 2)]


def test_shared_by_two_partitions(length, save, route):
    text = f"(float[N] x) => (float[N] y) {{ a = Mul(x, w)  b = {CPU_NODE}(a)  y = Add(b, w) }}"
    with counting() as rise:
        check(save(parse(text, w=random(length))), *feeds(length), options=route, on_cpu=ON_CPU)
    assert rise["partitions"] == 2


def test_shared_with_a_cpu_node(length, save, route):
    text = """(float[N] x, string[N] words) => (float[N] y, string[?] picked) {
        y = Gather(x, w)  picked = Gather(words, w) }"""
    feed = {"x": random(length), "words": np.array([str(index) for index in range(length)], object)}
    model = parse(text, w=random(length, dtype=np.int64, low=0, high=length))
    check(save(model), feed, feed, options=route, on_cpu={"Gather"})


def test_also_a_graph_output(length, save, route):
    text = f"(float[N] x) => (float[N] y, float[{length}] w) {{ y = Mul(x, w) }}"
    check(save(parse(text, w=random(length))), *feeds(length), options=route)


def test_overridden_by_an_input(length, save, route):
    text = f"(float[N] x, float[{length}] w) => (float[N] y) {{ y = Mul(x, w) }}"
    plain, _ = feeds(length)
    overriding = {**plain, "w": random(length, seed=3)}
    check(save(parse(text, w=random(length))), plain, overriding, plain, options=route)


@pytest.mark.parametrize("read_outside", [False, True])
def test_used_in_a_subgraph(length, read_outside, save, route):
    text = f"""(float[N] x, bool which) => (float[N] y) {{
        a = {"Mul(x, w)" if read_outside else "Tanh(x)"}
        y = If(which) <
            then_branch = yes () => (float[N] p) {{ b = {CPU_NODE}(a)  p = Add(b, w) }},
            else_branch = no () => (float[N] q) <float[1] own = {{3.0}}> {{ c = Mul(a, own)  q = Sub(c, w) }}> }}"""
    both = [{"x": random(length, seed=1), "which": np.array(which)} for which in (True, False, True)]
    check(save(parse(text, w=random(length))), *both, options=route, on_cpu={"If", *ON_CPU})


def test_used_in_a_subgraph_that_runs_whole_on_the_gpu(length, save, route):
    text = """(float[N] x, bool outer, bool inner) => (float[N] y) {
        a = Mul(x, w)
        y = If(outer) <
            then_branch = yes () => (float[N] p) { p = If(inner) <
                then_branch = yes_yes () => (float[N] r) { r = Add(a, w) },
                else_branch = yes_no () => (float[N] s) { s = Mul(x, deep) }> },
            else_branch = no () => (float[N] q) <float[1] own = {3.0}> { c = Mul(a, own)  q = Sub(c, w) }> }"""
    cases = [(True, True), (True, False), (False, True), (True, True)]
    each = [{"x": random(length, seed=1), "outer": np.array(a), "inner": np.array(b)} for a, b in cases]
    # Older versions cannot fuse a node whose subgraphs read from outside. The branches then run apart.
    is_whole = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 27)
    model = parse(text, w=random(length), deep=random(length, seed=2))
    with counting() as rise:
        check(save(model), *each, options=route, on_cpu=() if is_whole else {"If"})
    assert rise["partitions"] == (1 if is_whole else 4)


def test_unused(save):
    gc.collect()
    before = vk.memory_stats()["in_use"]
    model = parse("(float[N] x) => (float[N] y) { y = Mul(x, w) }", w=random(5), unused=random(MIB))
    session = check(save(model), *feeds(5))
    assert vk.memory_stats()["in_use"] - before < MIB
    del session


def test_the_data_file_is_not_needed_after_loading(tmp_path, route):
    x, w = random(20_000), random(20_000, seed=1)
    model = parse("(float[N] x) => (float[N] y) { y = Mul(x, w) }", w=w)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    session = vulkan_session(tmp_path / "model.onnx", route)
    (tmp_path / "data").write_bytes(b"")
    assert_close(session.run(None, {"x": x})[0], x * w)


def test_a_cut_off_data_file_is_an_error(tmp_path):
    model = parse("(float[N] x) => (float[N] y) { y = Mul(x, w) }", w=random(20_000))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    (tmp_path / "data").write_bytes(bytes(1000))
    with pytest.raises(Exception, match=r"(?i)external"):
        vulkan_session(tmp_path / "model.onnx")


def write_tables(folder, count, rows, external):
    """A model that sums one row of each of `count` tables. A row takes 4 KiB, and row r of table t holds r + t."""
    nodes, tables, size = [], [], rows * 4 * KIB
    with (folder / "data").open("wb") as data:
        for index in range(count):
            table = TensorProto(name=f"t{index}", data_type=TensorProto.FLOAT, dims=[rows, KIB])
            contents = np.repeat(np.arange(index, index + rows, dtype=np.float32), KIB).tobytes()
            if external:
                table.data_location = TensorProto.EXTERNAL
                for key, value in {"location": "data", "offset": data.tell(), "length": size}.items():
                    table.external_data.add(key=key, value=str(value))
                data.write(contents)
            else:
                table.raw_data = contents
            tables.append(table)
            nodes.append(helper.make_node("Gather", [table.name, "row"], [f"r{index}"]))
            nodes.append(helper.make_node("Add", [f"s{index}", f"r{index}"], [f"s{index + 1}"]))
    inputs = [helper.make_tensor_value_info("row", TensorProto.INT64, [1])]
    inputs.append(helper.make_tensor_value_info("s0", TensorProto.FLOAT, [1, KIB]))
    graph = helper.make_graph(nodes, "tables", inputs, [helper.make_empty_tensor_value_info(f"s{count}")], tables)
    onnx.save(make_model(graph), folder / "model.onnx")


def host_memory_of_loading(folder, count, rows, route):
    """How far anonymous memory rose, in bytes, at its highest and in the end, not counting a software device's."""
    result = in_new_process(f"""
        import threading
        keeps_the_device_open = check(affine_model(), {{"x": random(3)}}, options={route})
        software = ep_devices()[0].ep_metadata["kind"] == "software"
        def host_bytes():
            return process_status("RssAnon") * KIB - (vk.memory_stats()["in_use"] if in_anonymous_memory else 0)
        before = process_status("RssAnon") * KIB
        probe = to_gpu(np.ones(16 * MIB, np.float32))
        in_anonymous_memory = software and process_status("RssAnon") * KIB - before > 48 * MIB
        del probe
        vk.trim()

        before, samples, done = host_bytes(), [], threading.Event()
        def watch():
            while not done.wait(0.01):
                samples.append(host_bytes())
        threading.Thread(target=watch, daemon=True).start()
        session = vulkan_session({str(folder / "model.onnx")!r}, {route})
        (total,) = session.run(None, {{"row": np.array([{rows - 1}]), "s0": np.zeros((1, KIB), np.float32)}})
        done.set()
        assert (total == {sum(range(rows - 1, rows - 1 + count))}).all()
        assert vk.memory_stats()["in_use"] >= {count * rows * 4 * KIB}
        assert counters()["allocations"] == 0, "ONNX Runtime still holds the weights"
        ctypes.CDLL(None).malloc_trim(0)
        print(max(samples) - before, host_bytes() - before)
    """)
    peak, end = map(int, result.stdout.split())
    print(f"anonymous memory rose by {peak / MIB:.0f} MiB at most, and by {end / MIB:.0f} MiB in the end")
    return peak, end


def test_the_host_copy_is_freed(tmp_path, route):
    write_tables(tmp_path, count=4, rows=12 * KIB, external=False)
    _, end = host_memory_of_loading(tmp_path, 4, 12 * KIB, route)
    assert end < 96 * MIB, "the weights take 192 MiB"


@pytest.mark.parametrize(
    ("count", "rows", "limit"), [(2, 32 * KIB, 100 * MIB), pytest.param(8, 128 * KIB, 512e6, marks=pytest.mark.long)]
)
def test_external_data_streams_to_the_gpu(count, rows, limit, tmp_path, route):
    write_tables(tmp_path, count, rows, external=True)
    try:
        peak, _ = host_memory_of_loading(tmp_path, count, rows, route)
    finally:
        (tmp_path / "data").unlink()
    assert peak < limit


@pytest.mark.parametrize("source", ["tensor", "file in memory"])
def test_external_initializers_replace_the_models_own(length, source, tmp_path):
    def affine_with(weight):
        return parse("(float[N] x) => (float[N] y) { y = Mul(x, w) }", w=weight)

    path, replacement = tmp_path / "model.onnx", random(length, seed=9)
    onnx.save(affine_with(random(length)), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(replacement)
    if source == "tensor":
        options.add_external_initializers(["w"], [value])
    else:
        options.add_external_initializers_from_files_in_memory(["w.bin"], [replacement], [replacement.nbytes])
    feed = {"x": random(length)}
    assert_close(vulkan_session(path, session_options=options).run(None, feed)[0], feed["x"] * replacement)
