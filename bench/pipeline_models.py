"""Write part of a Stable Diffusion 1.5 folder in f16 with seeded weights: `pipeline_models.py FOLDER SIZE JOB`.

The jobs, which may run at once, are `unet`, and `rest` for the other models and diffusers' picture.
"""

import json
import string
import sys
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from pipeline import GUIDANCE, LATENTS, PROMPT, REFERENCE, STEPS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LATENT_AXES = {0: "batch", 2: "height", 3: "width"}
SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "full": {
        "text": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
        "unet": {"sample_size": 64, "cross_attention_dim": 768},
        "vae": {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2},
    },
    "tiny": {
        "text": {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1},
        "unet": {
            "sample_size": 8,
            "cross_attention_dim": 64,
            "block_out_channels": (64,) * 4,
            "layers_per_block": 1,
            # The deepest level has one pixel, and a group of only two values there would amplify rounding.
            "norm_num_groups": 2,
        },
        "vae": {"block_out_channels": (32,) * 4},
    },
}


class Call(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: torch.nn.Module, method: str) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs: torch.Tensor) -> Any:
        return getattr(self.model, self.method)(*inputs, return_dict=False)[0]


def build(size: str) -> tuple[Any, Any, Any]:
    """The text encoder, the UNet and the autoencoder, which are the same at every call on one machine."""
    torch.manual_seed(0)
    sizes = SIZES[size]
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    with torch.device(DEVICE):
        text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes["text"], attn_implementation="eager"))
        unet = diffusers.UNet2DConditionModel(**sizes["unet"])
        vae = diffusers.AutoencoderKL(**sizes["vae"], **blocks)
    return text.half().eval(), unet.half().eval(), vae.half().eval()


def export(model: Any, method: str, inputs: dict[str, tuple[torch.Tensor, dict[int, str]]], folder: Path) -> None:
    """With open axes, as Optimum leaves them."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Call(model, method).eval(),
        tuple(example.to(DEVICE) for example, _ in inputs.values()),
        str(folder / "model.onnx"),
        input_names=list(inputs),
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
        opset_version=18,
        dynamo=False,
    )


def write_unet(folder: Path, size: str) -> None:
    _, unet, _ = build(size)
    inputs = {
        "sample": (torch.randn(2, 4, 16, 16).half(), LATENT_AXES),
        "timestep": (torch.tensor(500.0), {}),
        "encoder_hidden_states": (torch.randn(2, 77, unet.config.cross_attention_dim).half(), {0: "batch"}),
    }
    export(unet, "forward", inputs, folder / "unet")
    unet.save_config(folder / "unet")


def write_tokenizer(folder: Path) -> Any:
    """One token for each letter. The length is always 77, so the vocabulary costs no time."""
    alphabet = string.ascii_lowercase
    tokens = [*alphabet, *(f"{letter}</w>" for letter in alphabet), "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return transformers.CLIPTokenizer.from_pretrained(folder, model_max_length=77)


def write_rest(folder: Path, size: str) -> None:
    text, unet, vae = build(size)
    ids = torch.zeros(2, 77, dtype=torch.int64)
    export(text, "forward", {"input_ids": (ids, {0: "batch"})}, folder / "text_encoder")
    export(vae, "decode", {"latent_sample": (torch.randn(1, 4, 8, 8).half(), LATENT_AXES)}, folder / "vae_decoder")
    vae.save_config(folder / "vae_decoder")
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
    scheduler = diffusers.DDIMScheduler(**betas, steps_offset=1, clip_sample=False, set_alpha_to_one=False)
    scheduler.save_pretrained(folder / "scheduler")
    (folder / "model_index.json").write_text(json.dumps({"_class_name": "StableDiffusionPipeline"}))

    parts = vae, text, write_tokenizer(folder / "tokenizer"), unet, scheduler
    pipeline = diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)
    pipeline.set_progress_bar_config(disable=True)
    latents = torch.randn(1, 4, unet.config.sample_size, unet.config.sample_size).half()
    np.save(folder / LATENTS, latents.numpy())
    torch.backends.cudnn.allow_tf32 = False
    pictures = {}
    for name, dtype in {"f16": torch.float16, "f32": torch.float32}.items():
        pipeline.to(dtype=dtype, silence_dtype_warnings=True)
        made = pipeline(PROMPT, num_inference_steps=STEPS, guidance_scale=GUIDANCE, latents=latents.to(DEVICE, dtype))
        pictures[name] = np.asarray(made.images[0])
    np.savez(folder / REFERENCE, f16=pictures["f16"], f32=pictures["f32"])


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    {"unet": write_unet, "rest": write_rest}[sys.argv[3]](Path(sys.argv[1]), sys.argv[2])
