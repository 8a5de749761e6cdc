"""Build a tiny seeded folder of each family that the builder writes: `python families.py FOLDER [NAME ...]`.

It needs what `build.py` needs. The names, FAMILY-PROVIDER-PRECISION, are in `families.txt`, and `../families` keeps the
few that the quick tests use. Beside each model, `expected.npz` has a sequence, and the logits that onnxruntime-genai
gives on the CPU after each of its last tokens.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime_genai as og
import torch
import transformers
from build import SIZES, UNTIED, builder, compact, cpu_config
from vocabularies import VOCABULARY, byte_level

PROMPT, STEPS = 27, 24
SMALL = {"intermediate_size": 64, "max_position_embeddings": 384}
# The CPU provider turns no fewer than 16 elements of a head.
WIDE_HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
QWEN35 = {
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    "rope_parameters": SECTIONS | {"partial_rotary_factor": 0.5, "mrope_interleaved": True},
}
LFM2 = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
GEMMA4 = WINDOWS | {
    "head_dim": 16,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "final_logit_softcapping": 12.0,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA4_EXPERTS = EXPERTS | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0}
GEMMA3 = WINDOWS | {"head_dim": 16, "sliding_window_pattern": 2}
GRANITE = {"embedding_multiplier": 2.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2, "logits_scaling": 2.0}
GRANITE4 = GRANITE | {
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 64,
    "layer_types": ["attention"] * 2,
    "position_embedding_type": "rope",
    "mamba_n_heads": 4,
}
# Every size that some family's vision encoder has. None of its weights reaches the folder.
VISION = {"depth": 1, "num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 64}
VISION |= {"num_heads": 2, "num_attention_heads": 2, "head_dim": 16, "mm_embed_dim": 32, "output_proj_dims": 32}
VISION |= {"deepstack_visual_indexes": [], "fullatt_block_indexes": []}

# The model's type, what it changes in the sizes, and whether it also sees pictures.
FAMILIES = {
    "ernie": ("ernie4_5", {"head_dim": 16}, False),
    "gemma": ("gemma", {"head_dim": 16}, False),
    "gemma3vl": ("gemma3", GEMMA3, True),
    "gemma4": ("gemma4_unified", GEMMA4, True),
    "gemma4moe": ("gemma4", GEMMA4 | GEMMA4_EXPERTS, True),
    "granite": ("granite", GRANITE, False),
    "granite4": ("granitemoehybrid", GRANITE4, False),
    "hunyuan": ("hunyuan_v1_dense", {"head_dim": 16}, False),
    "lfm2": ("lfm2", LFM2, False),
    "lfm2moe": ("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1}, False),
    "lfm2vl": ("lfm2_vl", LFM2, True),
    "llama": ("llama", {}, False),
    "mistral": ("mistral", {"sliding_window": 8}, False),
    "mistral3": ("mistral3", {"head_dim": 16}, True),
    "nemotron": ("nemotron", UNTIED | WIDE_HEADS, False),
    "olmo": ("olmo", {}, False),
    "phi2": ("phi", UNTIED | WIDE_HEADS, False),
    "qwen25vl": ("qwen2_5_vl", {"rope_parameters": SECTIONS}, True),
    "qwen3vl": ("qwen3_vl", {"head_dim": 16, "rope_parameters": SECTIONS | {"mrope_interleaved": True}}, True),
    "qwen35": ("qwen3_5", QWEN35, True),
    "qwen35moe": ("qwen3_5_moe", QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 32}, True),
    # The builder fails on it for providers whose attention rotates for itself.
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}, False),
}
FLOAT_TABLE = ["op_types_to_quantize=MatMul", "shared_embeddings=false"]
# What follows a family's name after a dot, and the builder's options for it.
OPTIONS = {
    "deltanet": ["linear_attn_op=gated_delta_net"],
    "history": [],
    "pipeline": FLOAT_TABLE,
    "qdq": ["use_qdq=true", *FLOAT_TABLE],
    "kv8": ["kv_cache_quant_scheme=int8_per_tensor"],
    "kv8c": ["kv_cache_quant_scheme=int8_per_channel"],
    "kv4": ["kv_cache_quant_scheme=int4_per_channel"],
}
PLAIN = ["fuse_qk_norm_gqa=false", "windowed_kv_cache=false"]
NAMES = Path(__file__).with_name("families.txt").read_text().split()


def save_checkpoint(family, folder):
    kind, changes, sees = FAMILIES[family]
    tokenizer = byte_level()
    text = SIZES | SMALL | changes
    text |= {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ["bos", "eos", "pad"]}
    whole = {"text_config": text, "vision_config": dict(VISION), "tie_word_embeddings": text["tie_word_embeddings"]}
    config = transformers.AutoConfig.for_model(kind, **(whole if sees else text))
    torch.manual_seed(0)
    model = (transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM).from_config(
        config
    )
    for name, parameter in model.named_parameters():
        # Some families' norms start at one, and others add one to theirs.
        mean = parameter.mean().round().item() if "norm" in name else -1.0 if "A_log" in name else 0.0
        torch.nn.init.normal_(parameter, mean=mean, std=0.03 if "embed" in name and "gemma" in kind else 0.2)
    model.save_pretrained(folder)
    if kind.startswith("gemma4"):
        # As Google publishes it. transformers now saves sizes by layer, which the builder cannot read.
        saved = json.loads((folder / "config.json").read_text())
        saved["text_config"] |= GEMMA4 | {"allow_global_per_layer_attribute_access": True}
        del saved["text_config"]["per_layer_config"]
        (folder / "config.json").write_text(json.dumps(saved))
    tokenizer.save_pretrained(folder)
    return model


def build(checkpoint, folder, precision, provider, options):
    arguments = (None, str(checkpoint), str(folder), precision, provider, str(checkpoint / "cache"))
    if any("kv_cache" in option for option in options):
        count, step = 32 if "channel" in options[0] else 1, 0.5 if "int4" in options[0] else 0.03
        scales = (step * np.random.default_rng(0).uniform(1, 2, (2, 2, count))).tolist()
        (checkpoint / "scales.json").write_text(json.dumps({"scales": {"k_scales": scales[0], "v_scales": scales[1]}}))
        options = [*options, f"kv_cache_scale_file={checkpoint / 'scales.json'}"]
    parsed = builder.parse_extra_options(*arguments, ["hf_token=false", *options])
    config = parsed["hf_details"]["hf_config"]
    # The builder reads these where older releases of transformers kept them.
    if config.model_type == "gemma3":
        rotary = config.text_config.rope_parameters
        config.rope_local_base_freq = rotary["sliding_attention"]["rope_theta"]
        config.rope_parameters = rotary["full_attention"]
    elif config.model_type.startswith("gemma4"):
        config.update(SIZES | SMALL | GEMMA4 | {"allow_global_per_layer_attribute_access": True})
    builder.create_model(*arguments, **parsed)
    compact(folder / "tokenizer.json")


class Embedding(torch.nn.Module):
    """The stage before a vision-language model's decoder. The builder leaves its export to the model's publisher."""

    def __init__(self, model):
        super().__init__()
        self.table = model.get_input_embeddings()

    def forward(self, input_ids, image_features):
        rows = self.table(input_ids)
        return rows.masked_scatter((input_ids == VOCABULARY).unsqueeze(-1).expand_as(rows), image_features)


def add_stages(model, folder):
    inputs = {"input_ids": torch.ones(2, 3, dtype=torch.int64), "image_features": torch.ones(2, SIZES["hidden_size"])}
    axes = {"input_ids": {0: "batch", 1: "tokens"}, "image_features": {0: "patches"}}
    names = {"input_names": list(inputs), "output_names": ["inputs_embeds"], "dynamic_axes": axes}
    torch.onnx.export(Embedding(model), tuple(inputs.values()), folder / "embedding.onnx", dynamo=False, **names)
    config = json.loads((folder / "genai_config.json").read_text())
    stage = {"inputs": {name: name for name in inputs}, "outputs": {"inputs_embeds": "inputs_embeds"}}
    config["model"] |= {"embedding": {"filename": "embedding.onnx", **stage}, "vision": {"filename": "vision.onnx"}}
    (folder / "genai_config.json").write_text(json.dumps(config, indent=4))


def logits(folder, tokens):
    config = cpu_config(folder)
    options = {"session.qdq_matmulnbits_accuracy_level": "1"}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = og.Model(config)
    generator, rows = og.Generator(model, og.GeneratorParams(model)), []
    for part in [tokens[:PROMPT], *tokens[PROMPT:, None]]:
        generator.append_tokens(part)
        rows.append(generator.get_logits().reshape(-1).copy())
    return np.float32(rows)


def make(name, folder):
    (family, *variants), provider, precision = name.split("-")[0].split("."), *name.split("-")[1:]
    options = [option for variant in variants for option in OPTIONS[variant]]
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        model = save_checkpoint(family, Path(scratch))
        own = [f"exclude_embeds={'pipeline' in variants}".lower(), f"state_window={3 * ('history' in variants)}"]
        build(Path(scratch), folder, precision, provider, [*options, *own])
        if "pipeline" in variants:
            add_stages(model, folder)
        # The CPU gets a twin in one graph, without what only other providers have.
        build(Path(scratch), Path(scratch, "twin"), precision, provider, [*options, *PLAIN])
        tokens = np.random.default_rng(0).integers(3, VOCABULARY, PROMPT + STEPS, dtype=np.int32)
        if family == "gemma4moe":
            # The CPU provider lacks its experts' activation, so transformers stands in.
            expected = (
                model.eval()(input_ids=torch.tensor(tokens)[None].long()).logits[0, PROMPT - 1 :].detach().numpy()
            )
        else:
            expected = logits(Path(scratch, "twin"), tokens)
        np.savez(folder / "expected.npz", tokens=tokens, logits=expected)


if __name__ == "__main__":
    for name in sys.argv[2:] or NAMES:
        make(name, Path(sys.argv[1], name))
