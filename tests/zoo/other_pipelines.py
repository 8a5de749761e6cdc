"""Exports tiny seeded pipelines of the families that `vonnx imagine` lacks, and runs them in Optimum on vonnx and on
the CPU: `other_pipelines.py OPTIONS FOLDER`. It saves each pair of pictures in FOLDER.

It runs in the exporter's environment. OPTIONS are the provider's, as JSON.
"""

import json
import sys
from pathlib import Path

import diffusers
import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import tokenizers
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model
from optimum.onnxruntime import ORTPipelineForImage2Image, ORTPipelineForInpainting, ORTPipelineForText2Image
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "pipelines"))
from export import PROMPT, build, seeded

TASKS = {"text": ORTPipelineForText2Image, "image": ORTPipelineForImage2Image, "inpaint": ORTPipelineForInpainting}
# Optimum has only text-to-image for Flux, and no inpainting for latent consistency models.
FAMILIES = {"sd": TASKS, "sdxl": TASKS, "sd3": TASKS, "flux": ["text"], "lcm": ["text", "image"]}


def t5():
    words = ["<pad>", "</s>", "<unk>", *PROMPT.split()]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    config = transformers.T5Config(vocab_size=len(words), d_model=64, d_kv=16, d_ff=32, num_layers=1, num_heads=2)
    return seeded(transformers.T5EncoderModel(config)), transformers.T5TokenizerFast(
        tokenizer_object=tokenizer, extra_ids=0
    )


def pipeline(family, scratch):
    base = build("sd1", scratch)

    def like(model, **changes):
        return seeded(type(model).from_config({**model.config, "_use_default_values": []}, **changes))

    def projecting():
        config = transformers.CLIPTextConfig(**base.text_encoder.config.to_dict() | {"projection_dim": 32})
        return seeded(transformers.CLIPTextModelWithProjection(config))

    flow, words = diffusers.FlowMatchEulerDiscreteScheduler(), base.tokenizer
    shifted = like(base.vae, latent_channels=16, shift_factor=0.06, use_quant_conv=False, use_post_quant_conv=False)
    sizes = {"num_layers": 2, "attention_head_dim": 16, "num_attention_heads": 2, "joint_attention_dim": 64}
    match family:
        case "lcm":
            parts = {"unet": like(base.unet, time_cond_proj_dim=32), "scheduler": diffusers.LCMScheduler()}
            return diffusers.LatentConsistencyModelPipeline(**base.components | parts, requires_safety_checker=False)
        case "sdxl":
            added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
            unet = like(base.unet, cross_attention_dim=64, projection_class_embeddings_input_dim=80, **added)
            models = base.vae, base.text_encoder, projecting(), words, words, unet
            return diffusers.StableDiffusionXLPipeline(
                *models, diffusers.EulerDiscreteScheduler(), add_watermarker=False
            )
        case "sd3":
            own = {"sample_size": 8, "in_channels": 16, "out_channels": 16, "caption_projection_dim": 32}
            blocks = seeded(diffusers.SD3Transformer2DModel(**sizes, **own, pooled_projection_dim=64))
            return diffusers.StableDiffusion3Pipeline(
                blocks, flow, shifted, projecting(), words, projecting(), words, *t5()
            )
        case "flux":
            own = {"in_channels": 64, "num_single_layers": 1, "axes_dims_rope": (4, 6, 6), "guidance_embeds": True}
            blocks = seeded(diffusers.FluxTransformer2DModel(**sizes, **own, pooled_projection_dim=32))
            return diffusers.FluxPipeline(flow, shifted, base.text_encoder, words, *t5(), blocks)
    return base


def draw(folder, task, provider, **settings):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    loaded = TASKS[task].from_pretrained(folder, provider=provider, session_options=options, **settings)
    for part in loaded.parts:
        assert {each.ep_name for each in part.session.get_provider_graph_assignment_info()} == {provider}
    loaded.set_progress_bar_config(disable=True)
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    arguments = {
        "text": {"height": 64, "width": 64},
        "image": {"image": picture},
        "inpaint": {
            "image": picture,
            "mask_image": Image.fromarray(np.tri(64, dtype=np.uint8) * 255),
            "height": 64,
            "width": 64,
        },
    }[task]
    generator = torch.Generator().manual_seed(1)
    return loaded(prompt=PROMPT, num_inference_steps=4, generator=generator, output_type="np", **arguments).images[0]


if __name__ == "__main__":
    vk.register()
    torch.set_grad_enabled(False)
    provider_options, scratch = json.loads(sys.argv[1]), Path(sys.argv[2])
    for family, tasks in FAMILIES.items():
        (scratch / family).mkdir()
        exported = scratch / family / "onnx"
        onnx_export_from_model(pipeline(family, scratch / family), exported, task="text-to-image", do_validation=False)
        for task in tasks:
            np.savez(
                scratch / f"{family}-{task}.npz",
                cpu=draw(exported, task, "CPUExecutionProvider"),
                vonnx=draw(exported, task, "VulkanExecutionProvider", provider_options=provider_options),
            )
