"""What the zoo leaves out of its speech models: Piper stage by stage, Silero's batches and its branch for 8 kHz,
another export of Whisper, and Kokoro's waveform."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper

from harness import cpu_session, random, vulkan_session
from zoo.audio import RATE, resampled, spectra, whisper_features
from zoo.sources import Cache, default_folder
from zoo.speech import DICTATED_PHONEMES, DICTATION, piper_feed
from zoo.subject import relative_error

CACHE = Cache(default_folder())
WHISPER = "Xenova/whisper-tiny"
HELLO = "həlˈoʊ."  # noqa: RUF001


class Pair:
    """One model on vonnx and on the CPU provider."""

    def __init__(self, model):
        self.vulkan, self.cpu = vulkan_session(model), cpu_session(model)

    def run(self, feed, tolerance=1e-5):
        """vonnx's outputs by name, each of which must be near the CPU's."""
        names = [output.name for output in self.vulkan.get_outputs()]
        outputs = dict(zip(names, self.vulkan.run(None, feed), strict=True))
        for name, expected in zip(names, self.cpu.run(None, feed), strict=True):
            assert relative_error(outputs[name], expected) <= tolerance, name
        return outputs


@pytest.fixture(scope="module")
def say():
    """Speaks phonemes with Piper, at 16 kHz and with its randomness muted."""
    piper = cpu_session(CACHE.get("piper/model.onnx"))

    @functools.cache
    def say(phonemes):
        feed, rate = piper_feed(CACHE, phonemes)
        return resampled(piper.run(None, feed)[0].ravel(), rate)

    return say


@pytest.fixture(scope="module")
def silero():
    return Pair(CACHE.get("silero/silero_vad.onnx"))


def test_each_stage_of_piper_agrees_on_equal_inputs():
    """Its flow magnifies an error about sixty times and its vocoder twenty, so f32's rounding in the text encoder can
    reach 2e-4 in the waveform. Each coupling layer and each upsampling therefore starts from the CPU's values."""
    model = onnx.load(CACHE.get("piper/model.onnx"))
    graph, (feed, _) = model.graph, piper_feed(CACHE, HELLO)
    starts = [
        node for node in graph.node if re.fullmatch(r"/flow/flows\.\d/Split|/dec/(conv_pre|ups\.\d)/Conv\w*", node.name)
    ]
    assert len(starts) == 8
    graph.output.extend(helper.make_empty_tensor_value_info(node.input[0]) for node in starts)
    for node, value in zip(starts, cpu_session(model).run(None, feed)[1:], strict=True):
        node.input[0] = f"{node.name}/start"
        graph.input.append(helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, value.shape))
        feed[node.input[0]] = value
    Pair(model).run(feed)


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
    feed["encoder_hidden_states"] = encoder.run({"input_features": whisper_features(say(DICTATED_PHONEMES))}, 1e-4)[
        "last_hidden_state"
    ]
    ids, tokens = [special[token] for token in prompt], []
    while ids != [special["<|endoftext|>"]] and len(tokens) < 20:
        outputs = decoder.run({**feed, "input_ids": np.array([ids]), "use_cache_branch": np.array([bool(tokens)])})
        renewed = [name for name in caches if "decoder" in name or not tokens]
        feed |= {name: outputs[name.replace("past_key_values", "present")] for name in renewed}
        ids = [int(outputs["logits"][0, -1].argmax())]
        tokens += ids
    assert "".join(pieces[token] for token in tokens[:-1]).strip().lower() == DICTATION.lower()


@pytest.mark.long
def test_kokoro():
    """The phase of its source signal amplifies rounding, so the model is checked on each side of that.

    End to end, the reference takes the phase as PyTorch does. The CPU provider's is noise at the highest frequency.
    """
    model = onnx.load(CACHE.get("kokoro/model.onnx"))
    graph = model.graph
    feed = {"input_ids": np.array([[0, 50, 83, 54, 57, 0]]), "style": random(1, 256) / 10, "speed": np.float32([1.5])}
    [stft] = [node for node in graph.node if node.op_type == "STFT"]
    angles = [node.output[0] for node in graph.node if node.op_type == "CumSum"][-1]
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in (angles, stft.input[0]))
    wave, actual_angles, _ = vulkan_session(model).run(None, feed)
    _, expected_angles, source = cpu_session(model).run(None, feed)
    assert relative_error(actual_angles, expected_angles) < 1e-5

    spectrum = spectra(source, 20, 5)
    feed[stft.output[0]] = np.stack([spectrum.real, spectrum.imag + 1e-20], -1).astype(np.float32)[None]
    graph.input.append(helper.make_tensor_value_info(stft.output[0], TensorProto.FLOAT, [1, *spectrum.shape, 2]))
    graph.node.remove(stft)
    del graph.output[1:]
    [expected] = Pair(model).run(feed, 1e-4).values()
    # The CPU provider is 0.36 from itself when its optimiser is on.
    assert relative_error(*(np.abs(spectra(each, 1024, 256)) for each in (wave, expected))) < 0.36
