"""Generation from the builder's folders, against ONNX Runtime's CPU provider and onnxruntime-genai's own tokens."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime_ep_vulkan import genai

from generation import Cpu, check_nodes, error, finish, start, widen
from real_models import TOLERANCES

EXPORTS = Path(__file__).with_name("exports")
FOLDERS = EXPORTS / "genai"
# One of each form of graph. The others differ from these in their operators' attributes, which other tests cover.
FORMS = ["llama-cpu-fp32", "llamauntied-dml-int4", "qwen2-cpu-int4", "phi3long-dml-int4", "gemma3-cpu-int4"]
ALL = [
    pytest.param(path.parent, id=path.parent.name, marks=[] if path.parent.name in FORMS else [pytest.mark.long])
    for path in sorted(FOLDERS.glob("*/expected.json"))
]
# The CPU provider has no norm of queries and keys within its attention.
ON_CPU = [each for each in ALL if each.id != "qwen3-webgpu-int4"]
IN_F16 = [
    pytest.param(*each.values, id=each.id, marks=[] if each.id == "llamauntied-dml-int4" else [pytest.mark.long])
    for each in ON_CPU
    if re.search("dml|webgpu|cuda|fp16", each.id)
]


def tokens(count, vocabulary=384):
    return np.random.default_rng(count).integers(3, vocabulary, count).tolist()


def check_conversation(folder, cpu, vocabulary=384):
    """It passes 32 tokens, where Phi's rotary tables change, by decoding, by a rewind and within a chunked prompt."""
    generator = start(genai.Model(str(folder)), tokens(27, vocabulary), min_length=64, max_length=64, chunk_size=16)

    def check():
        cpu.check(generator.get_logits(), generator.get_sequence(0))

    for _ in range(8):
        check()
        generator.generate_next_token()
    for length, count in [(20, 11), (0, 43), (35, 1)]:
        generator.rewind_to(length)
        generator.append_tokens(tokens(count, vocabulary))
        check()


def check_batch(folder, vocabulary=384):
    cpu, pad = Cpu(folder), json.loads((folder / "genai_config.json").read_text())["model"]["pad_token_id"]
    contexts = [[token for token in tokens(count, vocabulary) if token != pad] for count in [23, 1, 9]]
    paddings = [[pad] * (len(contexts[0]) - len(context)) for context in contexts]
    padded = [contexts[0], contexts[1] + paddings[1], paddings[2] + contexts[2]]
    generator = start(genai.Model(str(folder)), padded, batch_size=3, min_length=32, max_length=32, chunk_size=11)
    for _ in range(3):
        logits = generator.get_logits()
        generator.generate_next_token()
        for context, row, token in zip(contexts, logits, generator.get_next_tokens(), strict=True):
            cpu.check([row], context)
            context.append(token)


@pytest.mark.parametrize("folder", ALL)
def test_tokens_are_onnxruntime_genais(folder):
    expected = json.loads((folder / "expected.json").read_text())
    is_exact = folder.name.endswith("fp32")
    generator = start(genai.Model(str(folder)), expected["prompt"])
    # Both sides round in f16.
    assert error(generator.get_logits(), expected["logits"]) <= (1e-5 if is_exact else 2 * TOLERANCES["f16"])
    # There is one more margin if the last token was an end token.
    steps = list(zip(expected["tokens"], expected["margins"], strict=False))
    # onnxruntime-genai renews its cache for Phi's long tables only at 4,097 tokens, and these switch at 33.
    for token, margin in steps[: 33 - len(expected["prompt"]) if "phi3long" in folder.name else None]:
        generator.generate_next_token()
        if generator.get_next_tokens()[0] != token:
            assert margin < (0 if is_exact else 0.02)
            return


@pytest.mark.parametrize("folder", ON_CPU)
def test_logits_are_the_cpu_providers(folder):
    check_conversation(folder, Cpu(folder))


@pytest.mark.parametrize("folder", IN_F16)
def test_an_f16_folder_widened_to_f32_agrees_closely(folder, tmp_path):
    check_conversation(widen(folder, tmp_path), Cpu(tmp_path))


@pytest.mark.parametrize("new", [1, pytest.param(27, marks=pytest.mark.long)])
@pytest.mark.parametrize("folder", IN_F16)
def test_each_node_of_an_f16_folder_agrees_on_equal_inputs(folder, new, tmp_path):
    check_nodes(folder, tmp_path, tokens(27), new)


@pytest.mark.parametrize("folder", [each for each in ALL if each.id.startswith(("llama-cpu", "gemma2", "qwen3-dml"))])
def test_each_prompt_of_a_padded_batch_gets_its_own_logits(folder):
    check_batch(folder)


def test_rotary_tables_switch_by_an_if_or_by_a_provider_option(tmp_path):
    """The second is the form for WebGPU with graph capture: the tables joined, and their seam in the config."""
    source, folder = FOLDERS / "phi3long-cpu-int4", tmp_path / "joined"
    check_conversation(source, Cpu(source))

    shutil.copytree(source, folder)
    model = onnx.load(source / "model.onnx")
    (choice,) = [node for node in model.graph.node if node.op_type == "If"]
    branches = {branch.name: [node.attribute[0].t for node in branch.g.node] for branch in choice.attribute}
    for name, *parts in zip(choice.output, branches["else_branch"], branches["then_branch"], strict=True):
        joined = np.concatenate([onnx.numpy_helper.to_array(part) for part in parts])
        model.graph.initializer.append(onnx.numpy_helper.from_array(joined, name))
    model.graph.node.remove(choice)
    onnx.save(model, folder / "model.onnx")
    config = json.loads((folder / "genai_config.json").read_text())
    options = [{"webgpu": {"enableGraphCapture": "1", "multiRotaryCacheConcatOffset": "32"}}]
    config["model"]["decoder"]["session_options"]["provider_options"] = options
    (folder / "genai_config.json").write_text(json.dumps(config))
    check_conversation(folder, Cpu(source))


def wrap_export(folder, model):
    """Makes a folder of Optimum's Llama."""
    onnx.save(model, folder / "model.onnx")
    decoder = {"filename": "model.onnx", "head_size": 8, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = {"type": "llama", "vocab_size": 50, "context_length": 64, "eos_token_id": 2, "pad_token_id": 0}
    (folder / "genai_config.json").write_text(json.dumps({"model": config | {"decoder": decoder}}))


def test_a_graph_of_another_form_runs_with_its_mask_and_a_growing_cache(tmp_path):
    wrap_export(tmp_path, onnx.load(EXPORTS / "llama" / "model.onnx"))
    check_conversation(tmp_path, Cpu(tmp_path), vocabulary=50)
    check_batch(tmp_path, vocabulary=50)


def test_group_query_attention_with_a_copied_cache_takes_a_padded_batch(tmp_path):
    shutil.copytree(FOLDERS / "llama-cpu-fp32", tmp_path, dirs_exist_ok=True)
    model = onnx.load(tmp_path / "model.onnx")
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    model.graph.node.append(onnx.helper.make_node("Identity", ["keys"], [attention.output[1]]))
    attention.output[1] = "keys"
    onnx.save(model, tmp_path / "model.onnx")
    check_batch(tmp_path)


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("position_ids", "first = Squeeze(past)  end = Squeeze(total)  one = Constant<value_int = 1>() "
         "row = Range(first, end, one)  shape = Shape(input_ids)  position_ids = Expand(row, shape)"),
        ("attention_mask", "batch = Shape<end = 1>(input_ids)  shape = Concat<axis = 0>(batch, total) "
         "attention_mask = ConstantOfShape<value = int64[1] {1}>(shape)"),
    ],
    ids=["positions", "mask"],
)  # fmt: skip
def test_a_graph_that_would_count_padding_as_tokens_is_given_none(name, nodes, tmp_path):
    model = onnx.load(EXPORTS / "llama" / "model.onnx")
    lengths = "past = Shape<start = 2, end = 3>(keys)  new = Shape<start = 1>(input_ids)  total = Add(past, new)"
    made = onnx.parser.parse_graph(f"made () => () {{ {lengths}  {nodes} }}").node
    made[0].input[0] = "past_key_values.0.key"
    inputs = [each for each in model.graph.input if each.name != name]
    graph = onnx.helper.make_graph([*made, *model.graph.node], "g", inputs, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    wrap_export(tmp_path, model)
    check_batch(tmp_path, vocabulary=50)


def test_two_models_work_at_once():
    def generate(name):
        model = genai.Model(str(FOLDERS / name))
        return [finish(start(model, tokens(27), min_length=48, max_length=48)) for _ in range(2)]

    names = ["llama-cpu-fp32", "llamauntied-dml-int4"]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(generate, names))
    assert together == [generate(name) for name in names]


def test_a_model_may_lose_its_folder(tmp_path):
    source, folder = FOLDERS / "llamauntied-dml-int4", tmp_path / "copy"
    shutil.copytree(source, folder)
    model = genai.Model(str(folder))
    (folder / "model.onnx.data").write_bytes(b"")
    Cpu(source).check(start(model, tokens(27)).get_logits(), tokens(27))


LIFETIME = """
import os, sys, time
import numpy
from onnxruntime_ep_vulkan import genai, memory_stats

def threads():
    return len(os.listdir("/proc/self/task"))

def generate(model):
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(min_length=8, max_length=8)
    generator = genai.Generator(model, parameters)
    generator.append_tokens([5, 6, 7, 8, 9])
    while not generator.is_done():
        generator.generate_next_token()
    return generator

before, sequences = threads(), set()
for count in [100, 1]:
    model = genai.Model(sys.argv[1])
    generate(model)
    first, running = memory_stats(), threads()
    assert first["in_use"] > 0
    sequences |= {tuple(generate(model).get_sequence(0)) for _ in range(count)}
    assert (memory_stats(), threads()) == (first, running), (memory_stats(), first)

    generator = generate(model)
    del model
    generator.rewind_to(5)
    generator.generate_next_token()
    del generator
    assert not any(memory_stats().values()), memory_stats()
    # A joined thread stays listed for a moment.
    assert any(threads() == before or time.sleep(0.01) for _ in range(500)), (threads(), before)
assert len(sequences) == 1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_generators_grow_nothing_and_the_device_ends_with_the_model():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", LIFETIME, FOLDERS / "llama-cpu-fp32"], env=environment, check=True)


def test_the_benchmarks_graph_is_the_builders(tmp_path):
    subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "bench" / "llamas.py", tmp_path, "llamatiny"], check=True
    )

    def settings(node):
        return {each.name: (each.i, each.f) for each in node.attribute if each.name != "epsilon"}

    def form(folder):
        graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
        nodes = [(node.domain, node.op_type, node.name, node.input, node.output, settings(node)) for node in graph.node]
        # The rotary tables have a row for each position of the context.
        weights = {each.name: (each.data_type, each.dims[each.name.endswith("_cache") :]) for each in graph.initializer}
        return nodes, weights, [(value.name, value.type) for value in [*graph.input, *graph.output]]

    assert form(tmp_path / "llamatiny") == form(FOLDERS / "llamauntied-dml-int4")
