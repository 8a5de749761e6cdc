"""Make tiny Stable Diffusion folders with seeded weights, and diffusers' pictures from them: `python export.py FOLDER`.

It needs torch, diffusers and optimum-onnx, which the tests do not, so its results are kept beside it: those of
PyTorch 2.13, diffusers 0.39, transformers 4.57, Optimum 2.1 and ONNX Runtime 1.32, whose optimiser needs numpy<2.4.

Each archive is a folder as its exporter leaves it, and `expected/`: the arguments of each case, and its picture.
"""

import io
import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers
from olive_form import export_as_olive
from optimum.exporters.onnx import onnx_export_from_model
from vocabulary import clip_tokenizer

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
SCHEDULERS = {
    "ddim": diffusers.DDIMScheduler,
    "pndm": diffusers.PNDMScheduler,
    "euler": diffusers.EulerDiscreteScheduler,
    "euler-ancestral": diffusers.EulerAncestralDiscreteScheduler,
}
PROMPT = "A photograph of an astronaut riding a horse!"
GUIDED = {"prompt": PROMPT, "steps": 4, "guidance": 7.5, "seed": 1}
CASES = {
    "sd1": [
        GUIDED,
        GUIDED | {"negative_prompt": "a painting", "guidance": 3.0, "scheduler": "ddim", "latents": True},
        GUIDED | {"scheduler": "euler", "seed": 2**32 + 7},
        GUIDED | {"scheduler": "euler-ancestral", "prompt": PROMPT * 12},
        GUIDED | {"width": 96, "height": 48, "guidance": 1.0},
    ],
    "sd2": [GUIDED, GUIDED | {"scheduler": "euler", "negative_prompt": "blurry!"}],
    "turbo": [
        {"prompt": PROMPT, "steps": 1, "guidance": 0.0, "seed": 3},
        {"prompt": PROMPT, "steps": 4, "guidance": 0.0, "seed": 3, "scheduler": "euler-ancestral"},
    ],
}
OLIVE_CASES = [GUIDED | {"width": 64, "height": 64}]


def seeded(model):
    """Matrices take four values each, so that the archives are small. Every value is exact in f16."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            scale = 0.6 * parameter[0].numel() ** -0.5
            parameter.copy_((torch.randint(0, 4, parameter.shape) - 1.5) * scale)
        else:
            # The default zero biases and unit gains would hide a fusion that dropped them.
            parameter.normal_(mean=float(name.endswith("weight")), std=0.1)
    return model.half().float().eval()


def build(family, scratch):
    torch.manual_seed(list(CASES).index(family))
    is_first = family == "sd1"
    tokenizer = clip_tokenizer(scratch / "vocabulary", pad_token="<|endoftext|>" if is_first else "!")
    text = transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        hidden_act="quick_gelu" if is_first else "gelu",
        bos_token_id=0,
        eos_token_id=2,
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        norm_num_groups=4,
        cross_attention_dim=32,
        attention_head_dim=2,
        use_linear_projection=not is_first,
    )
    vae = diffusers.AutoencoderKL(
        sample_size=64,
        block_out_channels=(16,) * 4,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        norm_num_groups=2,
    )
    scheduler = {
        "sd1": diffusers.PNDMScheduler(**BETAS, skip_prk_steps=True),
        "sd2": diffusers.DDIMScheduler(**BETAS, prediction_type="v_prediction", set_alpha_to_one=False),
        "turbo": diffusers.EulerDiscreteScheduler(**BETAS, timestep_spacing="trailing"),
    }[family]
    models = seeded(vae), seeded(transformers.CLIPTextModel(text)), tokenizer, seeded(unet)
    pipeline = diffusers.StableDiffusionPipeline(*models, scheduler, None, None, requires_safety_checker=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def write_expected(pipeline, cases, folder):
    """diffusers' pictures, in f32 whatever the export's precision."""
    expected = folder / "expected"
    expected.mkdir()
    (expected / "cases.json").write_text(json.dumps(cases, indent=1))
    latents = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(99))
    np.save(expected / "latents.npy", latents.numpy())
    own = pipeline.scheduler
    for index, case in enumerate(cases):
        kind = SCHEDULERS.get(case.get("scheduler"), type(own))
        pipeline.scheduler = kind.from_pretrained(folder / "scheduler", clip_sample=False)
        picture = pipeline(
            **{key: case.get(key) for key in ("prompt", "negative_prompt", "width", "height")},
            num_inference_steps=case["steps"],
            guidance_scale=case["guidance"],
            generator=torch.Generator().manual_seed(case["seed"]),
            latents=latents if case.get("latents") else None,
        ).images[0]
        picture.save(expected / f"{index}.png")
    pipeline.scheduler = own


def pack(folder, archive):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            packed.writestr(zipfile.ZipInfo(str(path.relative_to(folder))), path.read_bytes(), zipfile.ZIP_DEFLATED, 9)
    archive.write_bytes(content.getvalue())


def export(name, destination):
    family, form, *_ = name.split("-")
    with tempfile.TemporaryDirectory() as temporary:
        scratch, folder = Path(temporary), Path(temporary, name)
        pipeline = build(family, scratch)
        if form == "olive":
            export_as_olive(pipeline, folder, for_directml=name.endswith("directml"))
        else:
            exported = build(family, scratch).to({"f32": torch.float32, "f16": torch.float16}[form])
            onnx_export_from_model(exported, folder, task="text-to-image", do_validation=False)
            if family != "sd1":
                shutil.rmtree(folder / "vae_encoder")
        write_expected(pipeline, OLIVE_CASES if form == "olive" else CASES[family], folder)
        pack(folder, destination / f"{name}.zip")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in sys.argv[2:] or ["sd1-f32", "sd2-f32", "turbo-f16", "sd1-olive-cuda", "sd2-olive-directml"]:
        export(name, Path(sys.argv[1]))
