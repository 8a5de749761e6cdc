"""Uses published libraries as their own docs do, with no word of vonnx: programs.py NAME FOLDER

Each program's result goes to FOLDER/NAME.npz.
"""

import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "The weather is nice today."


def rapidocr(_):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    picture = Image.new("RGB", (320, 64), "white")
    ImageDraw.Draw(picture).text((12, 14), "Invoice 2048", "black", ImageFont.load_default(32))
    # It takes DirectML's name only on Windows.
    gpu = "use_dml" if sys.platform == "win32" else "use_cuda"
    found = RapidOCR(params={f"EngineConfig.onnxruntime.{gpu}": True, "Det.limit_side_len": 64})(np.array(picture))
    assert "2048" in "".join(found.txts)
    return {"text": found.txts, "boxes": found.boxes, "scores": found.scores}


def fastembed(folder):
    import onnxruntime
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    for file in ["config", "special_tokens_map", "tokenizer", "tokenizer_config"]:
        hf_hub_download(name, f"{file}.json")
    path = Path(hf_hub_download(name, "onnx/model.onnx")).parents[1]
    providers = [each for each in onnxruntime.get_available_providers() if each.startswith(("Dml", "CPU"))]
    model = TextEmbedding(name, str(folder), providers=providers, specific_model_path=str(path))
    texts = [SENTENCE, "A cat sleeps."]
    return {"here": list(model.embed(texts)), "in_workers": list(model.embed(texts, batch_size=1, parallel=2))}


def piper(folder):
    import onnxruntime
    from piper import PiperVoice, SynthesisConfig

    hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", VOICE), use_cuda=has_cuda)
    [chunk] = voice.synthesize("Hello there.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, chunk.sample_rate, 0, "NONE", ""))
        file.writeframes(chunk.audio_int16_bytes)
    return {"samples": chunk.audio_float_array}


def magika(_):
    from magika import Magika

    found = Magika().identify_bytes(Path(wave.__file__).read_bytes())
    assert found.output.label == "python"
    return {"score": found.score}


def onnx_asr(folder):
    """Finds the speech in speech.wav, with the silero_vad.onnx that is beside it."""
    from onnx_asr.loader import Manager
    from onnx_asr.utils import read_wav_files

    manager = Manager()
    waves, lengths, rate = read_wav_files(str(folder / "speech.wav"))
    waves, lengths = manager._create_resampler(16000)(waves, lengths, rate)
    [segments] = manager.create_vad("silero", folder).segment_batch(waves, lengths, 16000)
    segments = list(segments)
    assert segments
    return {"waves": waves, "segments": segments, "features": manager._create_preprocessor("nemo80")(waves, lengths)[0]}


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    np.savez(folder / f"{name}.npz", **globals()[name](folder))
