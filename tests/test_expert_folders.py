"""Generation from the builder's mixtures of experts, against transformers on the same weights."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime_ep_vulkan import genai

from generation import error, start, widen

QUICK = ["gptoss-cuda-int4", "phimoe-cuda-int4"]
FOLDERS = [
    pytest.param(path, id=path.name, marks=[] if path.name in QUICK else [pytest.mark.long])
    for path in sorted((Path(__file__).parent / "exports/experts").iterdir())
]
PROMPT = 19


def errors(folder, source):
    """Of the logits after a prompt, and after each further token."""
    expected = np.load(source / "expected.npz")
    tokens = expected["tokens"].tolist()
    generator, found = start(genai.Model(str(folder)), tokens[:PROMPT], max_length=len(tokens) + 2), []
    for length in range(PROMPT, len(tokens)):
        found.append(error(generator.get_logits()[..., ::4], expected["logits"][length - 1]))
        generator.append_tokens(tokens[length : length + 1])
    return found


@pytest.mark.parametrize("folder", FOLDERS)
def test_logits_are_those_of_transformers(folder):
    assert max(errors(folder, folder)) <= (1e-5 if "cpu" in folder.name else 3e-3)


@pytest.mark.long
@pytest.mark.parametrize("folder", [each for each in FOLDERS if "cpu" not in each.id])
def test_a_folder_widened_to_f32_agrees_but_for_its_rounded_rotary_tables(folder, tmp_path):
    assert max(errors(widen(folder, tmp_path), folder)) <= 1e-3


def test_the_benchmarks_nodes_are_the_builders(tmp_path):
    subprocess.run([sys.executable, Path(__file__).parents[1] / "bench/gpt_oss.py", tmp_path, "gptosstiny"], check=True)

    def nodes(folder):
        graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
        return [(node.op_type, node.name) for node in graph.node if node.op_type != "Constant"]

    assert nodes(tmp_path / "gptosstiny") == nodes(Path(__file__).parent / "exports/experts/gptoss-cpu-int4")
