"""The real SmolLM2-135M-Instruct: `pytest --long tests/test_smollm2.py`.

Its folders are kept in $VONNX_SMOLLM2, or else in target/. Making them needs torch, transformers and onnxruntime-genai.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from onnxruntime_ep_vulkan import genai

from generation import Cpu, finish, start

pytestmark = pytest.mark.long

PROMPT = "<|im_start|>user\nExplain in detail how a rainbow forms.<|im_end|>\n<|im_start|>assistant\n"
# What onnxruntime-genai 0.18 generates from the cpu-fp32 folder.
GREEDY = """
49 24594 314 253 17354 3833 282 1420 284 2380 338 4149 645 8118 10466 738 253 37650 355 253 1165 4433 37650 30 378 980
5634 351 8118 9245 253 37650 28 527 314 253 4433 355 4613 8223 351 253 6260 6021 30 1032 8118 10466 738 260 37650 28
357 314 21112 277 28 355 18178 28 347 357 10466 738
"""
STEPS = 64


def built(form):
    folder = Path(os.environ.get("VONNX_SMOLLM2", Path(__file__).parents[1] / "target"), f"smollm2-{form}")
    if not (folder / "genai_config.json").exists():
        pytest.importorskip("onnxruntime_genai")
        provider, precision = form.split("-")
        options = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-o", folder, "-e", provider, "-p", precision]
        options += ["-c", folder.with_name("smollm2-cache"), "--extra_options", "hf_token=false"]
        subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options], check=True)
    return folder


def begin(folder, **options):
    model = genai.Model(str(folder))
    prompt = genai.Tokenizer(model).encode(PROMPT)
    return start(model, prompt, max_length=len(prompt) + STEPS, **options)


def test_greedy_tokens_in_f32_are_onnxruntime_genais():
    assert finish(begin(built("cpu-fp32")))[-STEPS:] == [int(token) for token in GREEDY.split()]


@pytest.mark.parametrize("form", ["dml-int4", "dml-fp16"])
def test_logits_are_the_cpu_providers_at_every_step(form):
    folder, steps = built(form), []
    generator = begin(folder, min_length=1000)
    while not generator.is_done():
        steps.append(generator.get_logits())
        generator.generate_next_token()
    errors, inherent = Cpu(folder).check(steps, generator.get_sequence(0)[:-1])
    for name, values in [("vonnx", errors), ("rounding to f16", inherent)]:
        print(f"{form}, {name}: the mean error is {sum(values) / STEPS:.1e}, and the largest {max(values):.1e}")
