"""Build the tiny model folders beside this file with onnxruntime-genai's builder: `python build.py [FOLDER ...]`.

It needs torch, transformers and onnxruntime-genai, which the tests do not, so its results are kept beside it: those of
transformers 5.27 and onnxruntime-genai 0.18. A folder is named FAMILY-PROVIDER-PRECISION. Its `expected.json` has what
onnxruntime-genai generates from it on the CPU.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime_genai as og
import torch
import transformers
from vocabularies import VOCABULARY, byte_level, sentence_piece

sys.path.append(str(Path(og.__file__).parent / "models"))
import builder

HERE = Path(__file__).parent
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "tie_word_embeddings": True,
}
UNTIED = {"tie_word_embeddings": False}
ONE_LAYER = {"num_hidden_layers": 1}
QWEN3 = {"head_dim": 32, "intermediate_size": 64, "max_position_embeddings": 256}
GEMMA = {"head_dim": 32, "sliding_window": 8, "query_pre_attn_scalar": 24, "max_position_embeddings": 256}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 12.0}
GEMMA3 = GEMMA | {
    "num_key_value_heads": 1,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window_pattern": 2,
}
PHI3 = UNTIED | ONE_LAYER | {"num_key_value_heads": 4, "original_max_position_embeddings": 512}
LONG_ROTARY = {
    "original_max_position_embeddings": 32,
    "intermediate_size": 64,
    "partial_rotary_factor": 0.5,
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + index / 16 for index in range(8)],
        "long_factor": [1 + index for index in range(8)],
    },
}
ZERO_POINTS = ["is_symmetric=false", "algo_config=rtn"]

# The model's type, what it changes in SIZES, and the builder's extra options.
FOLDERS = {
    "llama-cpu-fp32": ("llama", {"intermediate_size": 64}, []),
    "llama-dml-fp16": ("llama", {}, []),
    "llama-dml-int4": ("llama", {}, []),
    "llama-cuda-int4": ("llama", UNTIED, ["is_symmetric=false", "block_size=16"]),
    "llamauntied-dml-int4": ("llama", UNTIED, []),
    # For the CPU in f16, the builder writes MultiHeadAttention.
    "llama-cpu-fp16": ("llama", ONE_LAYER, ["prune_lm_head=true"]),
    "qwen2-cpu-int4": ("qwen2", {}, []),
    "qwen2-webgpu-int8": ("qwen2", UNTIED | ONE_LAYER, ["is_symmetric=false"]),
    "qwen3-webgpu-int4": ("qwen3", QWEN3, [*ZERO_POINTS, "enable_webgpu_graph=true"]),
    "qwen3-dml-int4": ("qwen3", QWEN3, ["block_size=64"]),
    "phi3-cuda-int8": ("phi3", PHI3, []),
    "phi3long-cpu-int4": ("phi3", LONG_ROTARY, ["algo_config=k_quant_last"]),
    "phi3long-dml-int4": ("phi3", LONG_ROTARY, []),
    "gemma2-cuda-fp16": ("gemma2", GEMMA2 | {"intermediate_size": 64, "num_attention_heads": 2}, []),
    "gemma3-cpu-int4": ("gemma3_text", GEMMA3, []),
}
PROMPT, NEW_TOKENS = "The quick brown fox jumps over the lazy dog, and then", 24


def save_checkpoint(kind, changes, folder):
    tokenizer = byte_level() if kind in {"llama", "qwen2", "qwen3"} else sentence_piece()
    special = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ["bos", "eos", "pad"]}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes | special)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        # Gemma adds one to its norms' weights.
        is_scale = name.endswith("norm.weight") and not kind.startswith("gemma")
        # With larger embeddings, a tied model repeats its last token for ever.
        spread = 0.03 if "embed" in name and kind.startswith("gemma") else 0.2
        torch.nn.init.normal_(parameter, mean=float(is_scale), std=spread)
    with torch.no_grad():
        model.model.norm.weight += 7 * kind.startswith("gemma")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def compact(path):
    text = json.dumps(json.loads(path.read_text()), ensure_ascii=False, separators=(",", ":"))
    path.write_text(text + "\n")


def build(checkpoint, folder, precision, provider, options):
    arguments = (None, str(checkpoint), str(folder), precision, provider, str(checkpoint / "cache"))
    parsed = builder.parse_extra_options(*arguments, ["hf_token=false", *options])
    config = parsed["hf_details"]["hf_config"]
    if config.model_type == "gemma3_text":
        # The builder reads these where transformers 4 kept them.
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
    builder.create_model(*arguments, **parsed)
    compact(folder / "tokenizer.json")


def cpu_config(folder):
    """It rewrites the folder's graph."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False)
    # Level 4 lets the CPU round activations to 8 bits, which moves logits by percents.
    for attribute in (attribute for node in graph.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    onnx.save(graph, folder / "model.onnx")
    config = og.Config(str(folder))
    config.clear_providers()
    return config


def generate(folder):
    """Greedy tokens, how far each was ahead of the second best, and the logits after the prompt."""
    model = og.Model(cpu_config(folder))
    prompt = og.Tokenizer(model).encode(PROMPT).tolist()
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=False, max_length=len(prompt) + NEW_TOKENS)
    generator = og.Generator(model, params)
    generator.append_tokens(prompt)
    logits = []
    while not generator.is_done():
        logits.append(generator.get_logits().reshape(-1).astype(float))
        generator.generate_next_token()
    return {
        "text": PROMPT,
        "prompt": prompt,
        "tokens": generator.get_sequence(0).tolist()[len(prompt) :],
        "margins": [round(np.diff(np.sort(row)[-2:]).item(), 4) for row in logits],
        "logits": logits[0].round(5).tolist(),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or FOLDERS:
        kind, changes, options = FOLDERS[name]
        _, provider, precision = name.split("-")
        shutil.rmtree(HERE / name, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            save_checkpoint(kind, changes, Path(scratch))
            build(Path(scratch), HERE / name, precision, provider, options)
            # The CPU provider cannot normalise queries and keys within its attention, so it gets a twin that does not.
            build(Path(scratch), Path(scratch, "twin"), precision, provider, [*options, "fuse_qk_norm_gqa=false"])
            expected = json.dumps(generate(Path(scratch, "twin")), separators=(",", ":"))
            (HERE / name / "expected.json").write_text(expected + "\n")
