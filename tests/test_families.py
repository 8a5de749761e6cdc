"""A tiny folder of each family that the builder writes, against onnxruntime-genai and ONNX Runtime on the CPU.

A few folders are kept in exports/families. The long tests build all of them, which needs tests/requirements-long.txt,
unless $VONNX_FAMILIES names a folder that has them.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime_ep_vulkan import genai

from generation import Cpu, error, start
from harness import vulkan_session
from test_generation import check_batch, check_conversation, tokens

EXPORTS = Path(__file__).with_name("exports")
KEPT = sorted(path.name for path in (EXPORTS / "families").iterdir())
ALL = (EXPORTS / "genai/families.txt").read_text().split()
NAMES = [pytest.param(name, marks=[] if name in KEPT else pytest.mark.long) for name in ALL]


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    if "VONNX_FAMILIES" in os.environ:
        return Path(os.environ["VONNX_FAMILIES"])
    pytest.importorskip("onnxruntime_genai")
    folder = tmp_path_factory.mktemp("families")
    subprocess.run([sys.executable, EXPORTS / "genai/families.py", folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def folder(name, request):
    return (EXPORTS / "families" if name in KEPT else request.getfixturevalue("built")) / name


def tolerance(name):
    if ".kv" in name:
        # A key that lies between two codes may round either way.
        return 1e-3
    # On the other providers both sides round each node's result to f16.
    return 1e-5 if "-cpu-" in name else 1.2e-2


@pytest.mark.parametrize("name", NAMES)
def test_logits_are_onnxruntime_genais_after_a_prompt_and_each_later_token(name, folder):
    expected = np.load(folder / "expected.npz")
    prompt, later = np.split(expected["tokens"], [1 - len(expected["logits"])])
    generator = start(genai.Model(str(folder)), prompt, chunk_size=16)
    errors = [error(generator.get_logits(), expected["logits"][0])]
    for token, logits in zip(later, expected["logits"][1:], strict=True):
        generator.append_tokens([token])
        errors.append(error(generator.get_logits(), logits))
    print(name, max(errors))
    assert max(errors) <= tolerance(name)


@pytest.mark.long
@pytest.mark.parametrize("name", ["qwen35-cpu-fp32", "qwen35-dml-int4", "lfm2-cpu-fp32", "gemma4-cpu-fp32"])
def test_conversations_and_batches_are_the_cpu_providers(name, folder):
    check_conversation(folder, Cpu(folder))
    check_batch(folder)


@pytest.mark.long
@pytest.mark.parametrize("name", ["qwen35-cpu-fp32", "qwen35-dml-int4", "lfm2-cpu-fp32", "qwen3vl-cpu-fp32"])
def test_the_plugin_takes_every_node(name, folder):
    cpu, session = Cpu(folder), vulkan_session(folder / "model.onnx")
    halves = {each.name for each in session.get_inputs() if "float16" in each.type}
    feed = {key: array.astype(np.float16) if key in halves else array for key, array in cpu.feed(tokens(20)).items()}
    cpu.check(session.run(["logits"], feed)[0][0], tokens(20))


def test_a_vision_language_folder_refuses_pictures_and_needs_its_embeddings(tmp_path):
    folder = shutil.copytree(EXPORTS / "families/qwen25vl.pipeline-cpu-int4", tmp_path / "copy")
    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"image_token_id": 9}}))
    model = genai.Model(config)
    for attempt in [lambda: start(model, [5, 9]), lambda: model.create_multimodal_processor, lambda: genai.Images.open]:
        with pytest.raises(RuntimeError, match=r"picture.*stock onnxruntime-genai"):
            attempt()
    (folder / "embedding.onnx").write_bytes(b"damaged")
    with pytest.raises(RuntimeError, match=r"embedding\.onnx"):
        genai.Model(config)
    config.overlay(json.dumps({"model": {"embedding": None}}))
    with pytest.raises(
        RuntimeError, match=r"model\.onnx: it takes embeddings, but the config names no model\.embedding"
    ):
        genai.Model(config)


@pytest.mark.parametrize("size", [1 << 30, 1 << 62])
def test_a_state_of_an_absurd_size_is_blamed_on_its_file(size, tmp_path):
    folder = shutil.copytree(EXPORTS / "families/qwen35-cpu-int4", tmp_path / "copy")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    state = next(value for value in model.graph.input if "recurrent" in value.name)
    state.type.tensor_type.shape.dim[-1].dim_value = size
    onnx.save(model, folder / "model.onnx")
    with pytest.raises(RuntimeError, match=rf"model\.onnx.*{state.name}.*{size}"):
        genai.Model(str(folder))


def test_a_hybrid_export_has_the_names_that_transformers_js_gives_it(tmp_path):
    source = EXPORTS / "families/qwen35-cpu-int4"
    model = onnx.load(source / "model.onnx")
    names = {
        f"{tense}.0.{kind}": f"{tense}_{kind}.0" for tense in ["past", "present"] for kind in ["conv", "recurrent"]
    }
    for value in [*model.graph.input, *model.graph.output]:
        value.name = names.get(value.name, value.name)
    for ends in (ends for node in model.graph.node for ends in (node.input, node.output)):
        ends[:] = [names.get(name, name) for name in ends]
    model.graph.input.append(onnx.helper.make_tensor_value_info("num_logits_to_keep", onnx.TensorProto.INT64, []))
    onnx.save(model, tmp_path / "model_q4.onnx")
    config = {"model_type": "qwen3_5_text", "vocab_size": 384, "num_hidden_layers": 2, "head_dim": 32}
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = np.load(source / "expected.npz")
    generator = start(genai.Model(str(tmp_path)), expected["tokens"], chunk_size=16)
    assert error(generator.get_logits(), expected["logits"][-1]) <= 1e-5


@pytest.mark.long
@pytest.mark.parametrize("name", ["qwen35-cuda-int4"])
def test_the_benchmarks_layers_have_the_builders_nodes(name, folder, tmp_path):
    subprocess.run([sys.executable, EXPORTS.parents[1] / "bench/qwen35.py", tmp_path, "qwentiny"], check=True)

    def operators(folder):
        nodes = [node.op_type for node in onnx.load(folder / "model.onnx", load_external_data=False).graph.node]
        return [op for op in nodes[nodes.index("SimplifiedLayerNormalization") :] if op != "Constant"]

    assert operators(tmp_path / "qwentiny") == operators(folder)
