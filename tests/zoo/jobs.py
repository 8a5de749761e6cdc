"""Each job takes a `Zoo`, raises if anything is wrong, and returns what its model made of the input."""

from . import diffusion, speech, text, vision

JOBS = {
    "minilm": text.minilm,
    "minilm-int8": text.minilm_int8,
    "resnet50": vision.resnet50,
    "vit": vision.vit,
    "detr": vision.detr,
    "piper": speech.piper,
    "kokoro": speech.kokoro,
    "silero": speech.silero,
    "whisper": speech.whisper,
    "smollm2": text.smollm2,
    "diffusion": diffusion.optimum_pipeline,
    "pipelines": diffusion.other_pipelines,
}
# These need small downloads and no export.
QUICK = ["minilm", "minilm-int8", "piper", "silero"]
