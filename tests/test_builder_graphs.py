"""The graphs of onnxruntime-genai's builder in ONNX Runtime itself, on caches that are bound as past and present."""

from pathlib import Path

import numpy as np
import pytest

from generation import Cpu
from harness import vulkan_session
from plugin_support import to_gpu

FOLDERS = sorted(path.parent for path in Path(__file__).with_name("exports").glob("genai/*/model.onnx"))
# The CPU provider cannot run the first, whose norms are inputs of GroupQueryAttention. The second has
# MultiHeadAttention, whose present is always longer than its past.
FOLDERS = [path for path in FOLDERS if path.name not in {"qwen3-webgpu-int4", "llama-cpu-fp16"}]
# It has both kinds of cache, and norms in nodes of their own.
QUICK = "gemma3-cpu-int4"


@pytest.mark.parametrize(
    "folder",
    [pytest.param(path, id=path.name, marks=[] if path.name == QUICK else pytest.mark.long) for path in FOLDERS],
)
def test_prefill_and_decoding_agree_with_the_cpu(folder):
    session, cpu = vulkan_session(folder / "model.onnx"), Cpu(folder)
    inputs, binding = {value.name: value for value in session.get_inputs()}, session.io_binding()
    shape = 1, cpu.decoder["num_key_value_heads"], 20, cpu.decoder["head_size"]
    pasts = [name for name in inputs if name.startswith("past")]
    caches = [to_gpu(np.full(shape, np.nan, np.float16 if "16" in inputs[name].type else np.float32)) for name in pasts]
    tokens, steps = np.random.default_rng(0).integers(3, 384, (1, 16)), []
    for start, end in (0, 9), (9, 14), (14, 15), (15, 16):
        feeds = {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        for name in feeds.keys() & inputs.keys():
            binding.bind_cpu_input(name, feeds[name])
        binding.bind_output("logits")
        for name, cache in zip(pasts, caches, strict=True):
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)
        session.run_with_iobinding(binding)
        steps.extend(binding.get_outputs()[0].numpy()[0])
    cpu.check(steps, tokens[0])
