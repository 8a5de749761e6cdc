"""Models that are built to do harm, and files and arrays as people have them."""

import json
import re
import resource
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import command
from harness import assert_close, cpu_session, parse, random, vulkan_session
from plugin_support import affine, layers_model

HOSTILE = '*/ }\n#error "x" </text><script>&amp;\\ \x1b[2J\u2028 %s {0}'


def test_names_stay_text_in_shaders_svg_and_json(tmp_path):
    model, x = layers_model(8), random(5, 8)
    [expected] = cpu_session(model).run(None, {"h0": x})
    for index, node in enumerate(model.graph.node):
        node.name = f"{HOSTILE}{index}"
        for names in (node.input, node.output):
            names[:] = [name if name in {"h0", "h3"} else HOSTILE + name for name in names]
    for tensor in model.graph.initializer:
        tensor.name = HOSTILE + tensor.name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    path, svg, inputs = tmp_path / "model.onnx", tmp_path / "plan.svg", tmp_path / "inputs.npz"
    onnx.save(model, path)

    assert_close(command.run(path, {"h0": x}, tmp_path)["h3"], expected)
    report = json.loads(command.succeeds("bench", path, "-i", inputs, "--runs=1", "--json", "--profile"))
    assert all(HOSTILE in step["node"] for step in report["steps"])
    assert "\x1b" not in command.succeeds("explain", path, "-i", inputs, "--memory", svg)
    drawing = ElementTree.parse(svg)
    assert not [element for element in drawing.iter() if element.tag.endswith("script")]
    assert "<script>" in "".join(drawing.getroot().itertext())
    assert "\x1b" not in command.fails("run", path, "-i", inputs, "--gpu-mem-limit", 1)

    model.graph.node[0].op_type = HOSTILE
    onnx.save(model, path)
    assert "\x1b" not in command.fails("run", path, "-i", inputs)


def ranked(rank):
    return parse("(float[1] x) => (float[] y) { y = Reshape(x, shape) }", shape=np.ones(rank, np.int64))


def filled(count):
    return parse("(float[1] x) => (float[N] y) { c = ConstantOfShape(shape)  y = Add(c, x) }", shape=[count])


def costly_constant():
    """A small result that takes 2^51 operations, and then a product whose shapes do not fit."""
    text = """(float[3, 3] x) => (float[3, 128] y) {
        wide = Tile(w, repeats)  square = MatMul(wide, wide)  sums = ReduceMax(square, axes)
        part = Slice(sums, axes, end, one)  y = MatMul(x, part) }"""
    return parse(text, w=random(128, 128), repeats=[1024, 1024], axes=[0], end=[128], one=[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ranked(40), "Reshape.*rank.*32"),
        (ranked(60_000), "Reshape.*rank.*32"),
        (filled(1 << 60), "ConstantOfShape.*too large"),
        (filled(1 << 40), "memory|room"),
        (costly_constant(), "MatMul"),
    ],
    ids=["rank", "huge rank", "count", "memory", "folding"],
)
def test_an_absurd_model_is_refused_under_a_cap_on_memory_and_time(model, message, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    onnx.save(model, tmp_path / "model.onnx")
    arguments = [*command.COMMAND, "bench", tmp_path / "model.onnx"]
    done = subprocess.run(arguments, preexec_fn=cap, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 1, done.stderr
    assert re.search(message, done.stderr), done.stderr


def test_paths_may_have_spaces_and_any_letters(tmp_path):
    folder = tmp_path / "Meine Modelle" / "模型 (2) é"
    folder.mkdir(parents=True)
    model, x, path = layers_model(24), random(5, 24), folder / "größer als.onnx"
    [expected] = cpu_session(model).run(None, {"h0": x})
    onnx.save(model, path, save_as_external_data=True, location="größer als.onnx.data")
    assert_close(command.run(path, {"h0": x}, folder)["h3"], expected)
    assert_close(vulkan_session(path).run(None, {"h0": x})[0], expected)


def test_a_folder_s_text_files_may_be_saved_by_a_windows_editor(tmp_path):
    source = Path(__file__).with_name("exports") / "genai/llama-dml-int4"
    folder = shutil.copytree(source, tmp_path / "Phi für alle")
    for file in [*folder.glob("*.json"), *folder.glob("*.jinja")]:
        file.write_text(file.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    replies = [command.succeeds("chat", each, "--prompt", "Hello", "-n", 4, "--seed", 0) for each in (source, folder)]
    assert replies[0].strip()
    assert replies[1] == replies[0]


def test_arrays_may_have_any_strides():
    text = "(float[N, M] x) => (float[N, M] y) { t = Mul(x, two)  y = Add(t, one) }"
    session = vulkan_session(parse(text, two=np.float32(2), one=np.float32(1)))
    # The second is large enough to be read where it lies.
    for whole in [random(6, 10).round(), random(600, 1000).round()]:
        for x in [whole.T, whole[::2, 1::3], whole[::-1], np.broadcast_to(whole[0], whole.shape)]:
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], affine(x))
