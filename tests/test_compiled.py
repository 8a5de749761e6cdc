"""Models that ModelCompiler and ep.context_enable write."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper
from onnxruntime.capi import _pybind_state as ort_core

import command
from harness import assert_close, cpu_session, parse, random, vulkan_session
from plugin_support import CPU_NODE, ON_CPU, ORT_VERSION, affine_model, ep_devices, in_new_process

# Each folder holds `source.onnx`, as the release that introduced its format compiled it. Never write them again.
FORMATS = sorted((Path(__file__).parent / "compiled").iterdir())
FEED = {"x": random(3, 48), "n": np.array(2)}
MODES = pytest.mark.parametrize("embed", [False, True], ids=["file", "embedded"])
TAKES_BODIES = pytest.mark.skipif(ORT_VERSION < (1, 27), reason="the Loop stays on the CPU")
Verdict = ort_core.OrtCompiledModelCompatibility


def source_model(seed=0):
    """It has weights of each size, every kind of attribute, and a body with weights of its own and from outside."""
    text = """(float[N, 48] x, int64 n) => (float[N, 48] y, int64[N] best) {
        p = Gemm<alpha = 0.5, transB = 1>(x, w, b)
        g = Gelu<approximate = "tanh">(p)
        y = Loop<body = body (int64 i, bool go, float[N, 48] h) => (bool again, float[N, 48] next) {
            again = Identity(go)
            q = MatMul(h, v)
            shape = Shape(q)
            half = ConstantOfShape<value = float[1] {0.5}>(shape)
            r = com.microsoft.FastGelu(q)
            next = Mul(r, half)
        }>(n, "", g)
        t = Transpose<perm = [1, 0]>(y)
        best = ArgMax<keepdims = 0>(t)
    }"""
    return parse(text, w=random(48, 48, seed=seed), v=random(48, 48, seed=1) / 4, b=random(48))


def compiling_options(**entries):
    options = ort.SessionOptions()
    options.add_provider_for_devices(ep_devices()[:1], {})
    for key, value in entries.items():
        options.add_session_config_entry(f"ep.{key}", value)
    return options


def compile_to(path, model, embed=False, **entries):
    ort.ModelCompiler(compiling_options(**entries), model.SerializeToString(), embed).compile_to_file(str(path))
    return path


def assert_same(session, model, feed=FEED):
    for actual, expected in zip(session.run(None, feed), cpu_session(model).run(None, feed), strict=True):
        assert_close(actual, expected, 1e-4)


def operators(path):
    return sorted(node.op_type for node in onnx.load(path).graph.node)


def edit(path, **attributes):
    model = onnx.load(path)
    for attribute in model.graph.node[0].attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(helper.make_attribute(attribute.name, attributes[attribute.name]))
    onnx.save(model, path)


@MODES
@TAKES_BODIES
def test_a_compiled_model_runs_after_it_is_moved(tmp_path, embed):
    (tmp_path / "a").mkdir()
    compile_to(tmp_path / "a/m.onnx", source_model(), embed)
    folder = (tmp_path / "a").rename(tmp_path / "b")
    assert sorted(file.name for file in folder.iterdir()) == ["m.onnx"] + ["m_vulkan.bin"] * (not embed)
    assert operators(folder / "m.onnx") == ["EPContext"]
    session = vulkan_session(folder / "m.onnx")
    assert_same(session, source_model())
    assert_same(session, source_model(), {"x": random(7, 48), "n": np.array(0)})
    assert_close(command.run(folder / "m.onnx", FEED, tmp_path)["y"], session.run(None, FEED)[0])


@MODES
@TAKES_BODIES
def test_a_session_that_writes_its_context_runs_too(tmp_path, embed):
    onnx.save(source_model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    options = compiling_options(context_enable="1", context_embed_mode=str(int(embed)))
    assert_same(ort.InferenceSession(tmp_path / "m.onnx", options, enable_fallback=False), source_model())
    (tmp_path / "m.data").unlink()
    assert_same(vulkan_session(tmp_path / "m_ctx.onnx"), source_model())


@TAKES_BODIES
def test_weights_may_be_left_to_onnx_runtime(tmp_path):
    path = compile_to(tmp_path / "m.onnx", source_model(), enable_weightless_ep_context_nodes="1")
    assert (tmp_path / "m_vulkan.bin").stat().st_size < 48 * 48 * 4
    assert_same(vulkan_session(path), source_model())


@TAKES_BODIES
def test_a_model_in_memory_is_embedded_or_told_where_its_file_is(tmp_path):
    compiled = ort.ModelCompiler(compiling_options(), source_model().SerializeToString()).compile_to_bytes()
    assert_same(vulkan_session(onnx.load_from_string(compiled)), source_model())
    path = compile_to(tmp_path / "m.onnx", source_model())
    with pytest.raises(Exception, match=r'"m_vulkan.bin", so load the model by its path'):
        vulkan_session(onnx.load(path))
    assert_same(ort.InferenceSession(path.read_bytes(), compiling_options(context_file_path=str(path))), source_model())


@MODES
@pytest.mark.parametrize(
    ("nodes", "left", "on_cpu"),
    [
        (f"b = {CPU_NODE}(a)", ["Scaler"], ON_CPU),
        # Another device may lack float64.
        ("d = Cast<to = 11>(a)  b = Cast<to = 1>(d)", ["Cast", "Cast"], ()),
        (
            f"""c = Cast<to = 9>(n)  b = If<
                then_branch = t () => (float[N, 48] u) {{ s = {CPU_NODE}(a)  u = MatMul(s, w) }},
                else_branch = e () => (float[N, 48] v) {{ v = Neg(a) }}>(c)""",
            ["If"],
            ON_CPU | {"If"},
        ),
    ],
    ids=["cpu", "float64", "body"],
)
def test_other_nodes_stay_between_the_partitions(tmp_path, embed, nodes, left, on_cpu):
    text = f"(float[N, 48] x, int64 n) => (float[N, 48] y) {{ a = MatMul(x, w)  {nodes}  y = MatMul(b, w) }}"
    model = parse(text, w=random(48, 48))
    if left == ["If"] and ORT_VERSION < (1, 32):
        with pytest.raises(Exception, match=r"needs ONNX Runtime 1\.32"):
            compile_to(tmp_path / "m.onnx", model, embed)
        return
    path = compile_to(tmp_path / "m.onnx", model, embed)
    assert [name for name in operators(path) if name != "EPContext"] == left
    assert_same(vulkan_session(path, on_cpu=on_cpu), model)


def test_a_type_that_no_context_node_may_take_stays_outside(tmp_path):
    text = f"""(float[N, 48] x) => (float[N, 48] y) {{
        a = Neg(x)  q = Cast<to = 17>(a)  b = {CPU_NODE}(a)  c = Cast<to = 1>(q)  y = Add(b, c) }}"""
    path = compile_to(tmp_path / "m.onnx", parse(text))
    assert_same(vulkan_session(path, on_cpu=ON_CPU), parse(text), {"x": FEED["x"]})


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", ["file.onnx", "embedded.onnx"])
def test_every_format_still_opens(folder, name):
    assert_same(vulkan_session(folder / name), folder / "source.onnx")


def test_it_opens_on_another_device_and_with_other_options():
    in_new_process(f"""
        from test_compiled import assert_same
        imitate("intel-laptop")
        session = vulkan_session("{FORMATS[0]}/file.onnx", {{"tier": "portable", "fusion": "0"}})
        assert_same(session, "{FORMATS[0]}/source.onnx")
    """)


@TAKES_BODIES
def test_compatibility_is_reported(tmp_path):
    path, name = compile_to(tmp_path / "m.onnx", source_model()), ep_devices()[0].ep_name
    info = {entry.key: entry.value for entry in onnx.load(path).metadata_props}[f"ep_compatibility_info.{name}"]
    texts = [info, "vonnx;format=1;release=0.0.1", "vonnx;format=999;release=9", "vonnx;format=", "another provider's"]
    verdicts = [ort_core.get_model_compatibility_for_ep_devices(ep_devices()[:1], text) for text in texts]
    assert verdicts == [Verdict.EP_SUPPORTED_OPTIMAL] * 2 + [Verdict.EP_UNSUPPORTED] * 2 + [Verdict.EP_NOT_APPLICABLE]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not written by vonnx"),
        (lambda data: data[:-100], "ends early"),
        (lambda data: data[:8] + b"\x09" + data[9:], "in format 9, and this release reads up to"),
        (lambda data: data[:16] + b"\xff" * 8 + data[24:], "ends early"),
        (lambda data: data.replace(b"Gemm", b"Conv"), "fails its checksum"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    shutil.copytree(FORMATS[0], tmp_path, dirs_exist_ok=True)
    file = tmp_path / "file_vulkan.bin"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(Exception, match=f'cannot use the file "file_vulkan.bin": .*{message}'):
        vulkan_session(tmp_path / "file.onnx")


@TAKES_BODIES
def test_the_file_of_another_compilation_is_refused(tmp_path):
    paths = [compile_to(tmp_path / f"{seed}.onnx", source_model(seed)) for seed in (0, 1)]
    (tmp_path / "1_vulkan.bin").replace(tmp_path / "0_vulkan.bin")
    with pytest.raises(Exception, match="belongs to another model"):
        vulkan_session(paths[0])
    with pytest.raises(Exception, match=r"1_vulkan\.bin is missing"):
        vulkan_session(paths[1])


@TAKES_BODIES
def test_a_node_that_was_edited_is_refused(tmp_path):
    (tmp_path / "inner").mkdir()
    path = compile_to(tmp_path / "m.onnx", source_model()).rename(tmp_path / "inner/m.onnx")
    edit(path, ep_cache_context="../m_vulkan.bin")
    assert "not a plain path inside the model's folder" in command.fails("explain", path)
    edit(path, embed_mode=1)
    with pytest.raises(Exception, match="cannot use its embedded data: it is damaged"):
        vulkan_session(path)

    model = onnx.load(FORMATS[0] / "embedded.onnx")
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == "w")
    weight.CopyFrom(onnx.numpy_helper.from_array(random(48, 40), "w"))
    del model.graph.value_info[:]
    with pytest.raises(Exception, match="Gemm"):
        vulkan_session(model).run(None, FEED)
    model.graph.node[0].input.pop()
    with pytest.raises(Exception, match="not those that it was compiled with"):
        vulkan_session(model)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(Exception, match="absent"):
        compile_to(tmp_path / "absent/m.onnx", affine_model())
