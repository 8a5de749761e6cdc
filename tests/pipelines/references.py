"""Write what diffusers' schedulers and transformers' CLIP tokenizer give: `python references.py FOLDER`.

The unit tests of vonnx-genai read the results, which are of the versions that export.py names.
"""

import json
import sys
import tempfile
from pathlib import Path

import diffusers
import torch
import transformers
from vocabulary import clip_tokenizer

STABLE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
VELOCITY, ZERO_SNR = {"prediction_type": "v_prediction"}, {"rescale_betas_zero_snr": True}
SHARED = [
    ({}, 6),
    (STABLE, 20),
    (STABLE | VELOCITY, 7),
    (STABLE | {"timestep_spacing": "leading"}, 7),
    (STABLE | {"timestep_spacing": "trailing"}, 48),
    (STABLE | {"timestep_spacing": "linspace"}, 7),
    ({"beta_schedule": "squaredcos_cap_v2", "timestep_spacing": "leading"}, 5),
    ({"num_train_timesteps": 20, "trained_betas": [0.01 * (1 + index) for index in range(20)]}, 4),
]
ANY_EULER = [(STABLE | {"timestep_spacing": "trailing"}, 1), (STABLE | VELOCITY | ZERO_SNR, 5)]
OWN = {
    "DDIMScheduler": [
        (STABLE, 1),
        (STABLE | {"set_alpha_to_one": False}, 5),
        (STABLE | {"prediction_type": "sample"}, 5),
        (STABLE | VELOCITY | ZERO_SNR | {"timestep_spacing": "trailing"}, 5),
    ],
    "PNDMScheduler": [
        (STABLE | {"set_alpha_to_one": True}, 4),
        *((STABLE | {"skip_prk_steps": True}, steps) for steps in (1, 2, 3)),
        *((options | {"skip_prk_steps": True}, steps) for options, steps in SHARED),
    ],
    "EulerDiscreteScheduler": [
        *ANY_EULER,
        (STABLE, 1),
        (STABLE | {"prediction_type": "sample"}, 5),
        (STABLE | {"use_karras_sigmas": True}, 8),
        (STABLE | {"use_karras_sigmas": True, "sigma_min": 0.01, "sigma_max": 20.0}, 8),
        (STABLE | {"use_exponential_sigmas": True}, 8),
        (STABLE | {"final_sigmas_type": "sigma_min", "timestep_spacing": "trailing"}, 5),
    ],
    "EulerAncestralDiscreteScheduler": ANY_EULER,
}
PROMPTS = [
    "",
    " \t\n",
    "A  Photograph of\nan ASTRONAUT, riding a horse!!",
    "it's the horse's 1080p (painting:1.25)... we'll",
    "cafe\u0301 café Ünï 猫と犬 🐎\u00a0ß",
    "a<|endoftext|>horse <|startoftext|> <cat-toy> of",
    *("a " * count for count in (74, 75, 76)),
]


def denoise(name, options, steps):
    """The scheduler is set as StableDiffusionPipeline sets it. 20 latents take torch.randn past a whole block."""
    scheduler = getattr(diffusers, name).from_config(options | {"steps_offset": 1, "clip_sample": False})
    scheduler.set_timesteps(steps)
    generator = torch.Generator().manual_seed(5)
    latents = torch.randn(20, generator=generator) * scheduler.init_noise_sigma
    for timestep in scheduler.timesteps:
        prediction = torch.sin(0.7 * scheduler.scale_model_input(latents, timestep) + timestep / 300)
        noise = {"generator": generator} if "Ancestral" in name else {}
        latents = scheduler.step(prediction, timestep, latents, **noise).prev_sample
    short = lambda values: [float(f"{value:.8g}") for value in values.tolist()]  # noqa: E731
    config = {"_class_name": name, **options}
    return {"config": config, "steps": steps, "timesteps": short(scheduler.timesteps), "latents": short(latents)}


def tokenize(form):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "saved")
        kind = transformers.CLIPTokenizerFast if form == "tokenizer.json" else transformers.CLIPTokenizer
        tokenizer = clip_tokenizer(Path(temporary), "<|endoftext|>" if form == "added word" else "!", kind)
        if form == "added word":
            tokenizer.add_tokens(["<cat-toy>"])
        tokenizer.save_pretrained(folder)
        if form == "tokenizer.json":
            (folder / "vocab.json").unlink()
            (folder / "merges.txt").unlink()
        if form == "two pad tokens":
            (folder / "tokenizer_config.json").write_text('{"pad_token": "<|endoftext|>", "model_max_length": 77}')
        loaded = transformers.CLIPTokenizerFast.from_pretrained(folder)
        ids = {prompt: loaded(prompt, padding="max_length", truncation=True).input_ids for prompt in PROMPTS}
        compact = lambda path: json.dumps(json.loads(path.read_text()), ensure_ascii=False)  # noqa: E731
        files = {path.name: compact(path) if path.suffix == ".json" else path.read_text() for path in folder.iterdir()}
        return {"files": dict(sorted(files.items())), "ids": ids}


def write(path, cases):
    path.write_text("".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n" for case in cases))


if __name__ == "__main__":
    schedules = (denoise(name, *case) for name, own in OWN.items() for case in SHARED + own)
    write(Path(sys.argv[1], "schedules.jsonl"), schedules)
    write(Path(sys.argv[1], "tokenizers.jsonl"), map(tokenize, ["added word", "two pad tokens", "tokenizer.json"]))
