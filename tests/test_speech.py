"""Speech models, with no node on the CPU. They bring branches, recurrent layers and sizes that depend on data."""

import functools
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper

from harness import cpu_session, random, vulkan_session

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
WHISPER = "Xenova/whisper-tiny"
SILERO = "silero-vad==6.3"
PIPER_RATE, RATE = 22050, 16000
HELLO, WEATHER = "həlˈoʊ.", "ðə wˈɛðɚ ɪz nˈaɪs tədˈeɪ."  # noqa: RUF001


def distance(actual, expected):
    """The L2 distance over the expected norm."""
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(np.float64) - expected) / max(np.linalg.norm(expected), 1e-30)


class Pair:
    """One model on vonnx and on the CPU provider."""

    def __init__(self, model):
        self.vulkan, self.cpu = vulkan_session(model), cpu_session(model)

    def run(self, feed, tolerance=1e-5):
        """vonnx's outputs by name, each of which must be near the CPU's."""
        names = [output.name for output in self.vulkan.get_outputs()]
        outputs = dict(zip(names, self.vulkan.run(None, feed), strict=True))
        for name, expected in zip(names, self.cpu.run(None, feed), strict=True):
            assert distance(outputs[name], expected) <= tolerance, name
        return outputs


@pytest.fixture(scope="module")
def say():
    """Speaks phonemes with Piper, at 16 kHz and with its randomness muted. The zoo checks Piper itself on vonnx."""
    piper = cpu_session(hf_hub_download(*PIPER))
    numbers = json.loads(Path(hf_hub_download(PIPER[0], PIPER[1] + ".json")).read_text("utf-8"))["phoneme_id_map"]

    @functools.cache
    def say(phonemes):
        ids = np.array([[numbers[symbol][0] for symbol in "_".join(f"^{phonemes}$")]])
        feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        wave = piper.run(None, feed)[0].ravel()
        return np.fft.irfft(np.fft.rfft(wave), len(wave) * RATE // PIPER_RATE).astype(np.float32)

    return say


@pytest.fixture(scope="module")
def silero(request):
    """The model ships in its makers' wheel, whose dependencies are not needed."""
    folder = request.config.cache.mkdir("silero")
    if not any(folder.glob("*.whl")):
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, SILERO], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return Pair(onnx.load_from_string(wheel.read("silero_vad/data/silero_vad.onnx")))


@pytest.mark.parametrize("decimation", [1, 2])
def test_silero_tells_pipers_speech_from_noise(say, silero, decimation):
    speech = say(HELLO)[::decimation]
    waves = np.stack([speech, random(len(speech)) / 100])
    hop, context = 512 // decimation, 64 // decimation
    state, chances = np.zeros((2, 2, 128), np.float32), []
    for start in range(context, len(speech) - hop, hop):
        feed = {"input": waves[:, start - context : start + hop], "state": state, "sr": np.array(RATE // decimation)}
        chance, state = silero.run(feed).values()
        chances.append(chance.ravel())
    in_speech, in_noise = np.max(chances, 0)
    assert in_speech > 0.9
    assert in_noise < 0.5


def spectra(wave, length, hop):
    frames = np.lib.stride_tricks.sliding_window_view(wave.ravel().astype(np.float64), length)[::hop]
    return np.fft.rfft(frames * np.hanning(length + 1)[:-1])


def log_mel(wave):
    """Whisper's features: 80 bands on Slaney's scale, for 30 seconds."""
    padded = np.pad(np.pad(wave, (0, 30 * RATE - len(wave))), 200, "reflect")
    power = np.abs(spectra(padded, 400, 160)[:-1]) ** 2
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.linspace(0, RATE / 2, 201)
    bands = [np.interp(hertz, edges[at : at + 3], [0, 2 / (edges[at + 2] - edges[at]), 0]) for at in range(80)]
    levels = np.log10(np.maximum(np.array(bands) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


@pytest.mark.long
def test_whisper_transcribes_what_piper_says(say):
    encoder = Pair(hf_hub_download(WHISPER, "onnx/encoder_model.onnx"))
    decoder = Pair(hf_hub_download(WHISPER, "onnx/decoder_model_merged.onnx"))
    tokenizer = json.loads(Path(hf_hub_download(WHISPER, "tokenizer.json")).read_text("utf-8"))
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    pieces = {number: piece.replace("Ġ", " ") for piece, number in tokenizer["model"]["vocab"].items()}
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    caches = [given.name for given in decoder.cpu.get_inputs() if given.name.startswith("past_key_values")]
    feed = dict.fromkeys(caches, np.zeros((1, 6, 0, 64), np.float32))
    feed["encoder_hidden_states"] = encoder.run({"input_features": log_mel(say(WEATHER))}, 1e-4)["last_hidden_state"]
    ids, tokens = [special[token] for token in prompt], []
    while ids != [special["<|endoftext|>"]] and len(tokens) < 20:
        outputs = decoder.run({**feed, "input_ids": np.array([ids]), "use_cache_branch": np.array([bool(tokens)])})
        renewed = [name for name in caches if "decoder" in name or not tokens]
        feed |= {name: outputs[name.replace("past_key_values", "present")] for name in renewed}
        ids = [int(outputs["logits"][0, -1].argmax())]
        tokens += ids
    assert "".join(pieces[token] for token in tokens[:-1]).strip().lower() == "the weather is nice today."


@pytest.mark.long
def test_kokoro():
    """The phase of its source signal amplifies rounding, so the model is checked on each side of that.

    End to end, the reference takes the phase as PyTorch does. The CPU provider's is noise at the highest frequency.
    """
    model = onnx.load_from_string(Path(hf_hub_download(*KOKORO)).read_bytes())
    graph = model.graph
    feed = {"input_ids": np.array([[0, 50, 83, 54, 57, 0]]), "style": random(1, 256) / 10, "speed": np.float32([1.5])}
    [stft] = [node for node in graph.node if node.op_type == "STFT"]
    angles = [node.output[0] for node in graph.node if node.op_type == "CumSum"][-1]
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in (angles, stft.input[0]))
    wave, actual_angles, _ = vulkan_session(model).run(None, feed)
    _, expected_angles, source = cpu_session(model).run(None, feed)
    assert distance(actual_angles, expected_angles) < 1e-5

    spectrum = spectra(source, 20, 5)
    feed[stft.output[0]] = np.stack([spectrum.real, spectrum.imag + 1e-20], -1).astype(np.float32)[None]
    graph.input.append(helper.make_tensor_value_info(stft.output[0], TensorProto.FLOAT, [1, *spectrum.shape, 2]))
    graph.node.remove(stft)
    del graph.output[1:]
    [expected] = Pair(model).run(feed, 1e-4).values()
    # The CPU provider is 0.36 from itself when its optimiser is on.
    assert distance(*(np.abs(spectra(each, 1024, 256)) for each in (wave, expected))) < 0.36
