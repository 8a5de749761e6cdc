"""Build the tiny mixtures of experts in ../experts with onnxruntime-genai's builder: `python build_experts.py`.

It needs what build.py needs. The CPU provider runs few of these forms, so the reference is transformers. Every matrix
lies on the grid of the builder's quantiser, so that a folder has exactly the checkpoint's weights. Its `expected.npz`
has some tokens, and after each of them every fourth logit.
"""

import shutil
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers
from build import HERE, ONE_LAYER, SIZES, UNTIED, builder
from builders.qwen import Qwen35MoETextModel
from vocabularies import byte_level

COMMON = SIZES | UNTIED | {"head_dim": 16, "intermediate_size": 64, "max_position_embeddings": 64}
COMMON |= {"num_local_experts": 4, "num_experts_per_tok": 2}
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "rope_theta": 150000.0}
GPT_OSS = {"sliding_window": 8, "rope_parameters": YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}}
QWEN3 = ONE_LAYER | {
    "num_local_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
PHI = ONE_LAYER | {"intermediate_size": 128, "attention_bias": True, "lm_head_bias": True}
PHI |= {"original_max_position_embeddings": 48}

# The model's type, what it changes in COMMON, and the builder's extra options.
FOLDERS = {
    "gptoss-cpu-int4": ("gpt_oss", GPT_OSS, []),
    "gptoss-cuda-int4": ("gpt_oss", GPT_OSS | ONE_LAYER, []),
    "gptossmx-cuda-int4": ("gpt_oss", GPT_OSS | ONE_LAYER, ["moe_quant_type=mxfp4"]),
    "qwen3moe-cuda-int4": ("qwen3_moe", QWEN3 | {"moe_intermediate_size": 64}, ["moe_quant_type=int8"]),
    "qwen3moe-webgpu-int4": ("qwen3_moe", QWEN3, []),
    "phimoe-cuda-int4": ("phimoe", PHI, []),
}
TOKENS = 44
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Qwen3MoE(builder.Qwen3Model):
    """The builder has Qwen3's attention and Qwen3.5's experts, but no model that joins them."""

    get_moe_module = Qwen35MoETextModel.get_moe_module
    make_moe_preprocessing = Qwen35MoETextModel.make_moe_preprocessing
    make_moe_router = Qwen35MoETextModel.make_moe_router
    make_moe_subgraph = builder.GPTOSSModel.make_moe_subgraph

    def __init__(self, config, *others):
        super().__init__(config, *others)
        self.moe_intermediate_size = config.moe_intermediate_size
        self.moe_attrs |= {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": True}


class PhiMoE(builder.Phi3MoELongRoPEModel):
    """The builder's own class fails: it lacks the long rotary tables that it asks for, reads the experts where
    transformers 4 kept them, and transposes each before it quantises its rows. Its nodes are kept."""

    def make_rotary_embedding_multi_cache(self):
        pass

    def get_moe_module(self, layer_id, layer):
        def expert(gate_and_up, down):
            matrices = dict(zip(["w1", "w3", "w2"], [*gate_and_up.chunk(2), down], strict=True))
            return types.SimpleNamespace(**{name: types.SimpleNamespace(weight=w.T) for name, w in matrices.items()})

        experts = layer.mlp.experts
        return types.SimpleNamespace(
            gate=layer.mlp.router, experts=[*map(expert, experts.gate_up_proj, experts.down_proj)]
        )


def draw_blocks(shape, choices, extreme):
    """Rows in blocks of 32, each of which starts with the `extreme`, and the exponents of the blocks' scales."""
    blocks = torch.tensor(choices)[torch.randint(len(choices), (*shape[:-1], shape[-1] // 32, 32))]
    blocks[..., 0] = extreme
    return blocks, torch.randint(-6, -4, blocks.shape[:-1])


def save_checkpoint(kind, changes, is_mxfp4, folder):
    tokenizer = byte_level()
    special = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ["bos", "eos", "pad"]}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **COMMON | changes | special)
    model, extras = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False), {}
    for name, parameter in model.named_parameters():
        if kind == "gpt_oss" and name.endswith("_proj") and "experts" in name:
            # The builder takes these from the published checkpoint's MXFP4 tensors. Integers lack 4 and 6 beside -4.
            choices = range(16) if is_mxfp4 else [0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 13]
            codes, exponents = draw_blocks(parameter.mT.shape, list(choices), 14)
            parameter.copy_((E2M1[codes] * 2.0 ** (exponents[..., None] + 1)).flatten(-2).mT)
            extras[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8)
            extras[f"{name}_scales"] = (exponents + 128).to(torch.uint8)
        elif parameter.dim() > 1 and "bias" not in name:
            steps, exponents = draw_blocks(parameter.shape, list(range(-7, 8)), -8)
            parameter.copy_((steps * 2.0 ** exponents[..., None]).flatten(-2))
        else:
            parameter.copy_(
                torch.randn_like(parameter).mul(1 if "sinks" in name else 0.2).add("norm.weight" in name).half()
            )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    path = folder / "model.safetensors"
    safetensors.torch.save_file(safetensors.torch.load(path.read_bytes()) | extras, path, {"format": "pt"})
    return model


def build(checkpoint, folder, precision, provider, options):
    arguments = (None, str(checkpoint), str(folder), precision, provider, str(checkpoint / "cache"))
    parsed = builder.parse_extra_options(*arguments, ["hf_token=false", *options])
    config = parsed["hf_details"]["hf_config"]
    names = {"qwen3_moe": "Qwen3ForCausalLM", "phimoe": "PhiMoEForCausalLM"}
    config.architectures = [names.get(config.model_type, config.architectures[0])]
    builder.create_model(*arguments, **parsed)
    for path in folder.iterdir():
        if path.name not in {"genai_config.json", "model.onnx", "model.onnx.data"}:
            path.unlink()


if __name__ == "__main__":
    builder.Qwen3Model, builder.Phi3MoELongRoPEModel = Qwen3MoE, PhiMoE
    for name in sys.argv[1:] or FOLDERS:
        (kind, changes, options), folder = FOLDERS[name], HERE.with_name("experts") / name
        _, provider, precision = name.split("-")
        shutil.rmtree(folder, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            model = save_checkpoint(kind, changes, "moe_quant_type=mxfp4" in options, Path(scratch))
            build(Path(scratch), folder, precision, provider, options)
        tokens = torch.randint(3, COMMON["vocab_size"], (1, TOKENS))
        np.savez(folder / "expected.npz", tokens=tokens[0].numpy(), logits=model(tokens).logits[0, :, ::4].numpy())
