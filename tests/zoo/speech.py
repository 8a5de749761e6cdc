"""Text to speech, voice activity and speech to text. The last two listen to Piper, on vonnx as well."""

import dataclasses
import functools
import json
import re

import numpy as np

from harness import vulkan_session

from . import audio
from .subject import L2, Measure, relative_error
from .text import tokenizer

# "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
# The smallest Whisper mishears that one, on any provider.
DICTATION, DICTATED_PHONEMES = "The weather is nice today.", "ðə wˈɛðɚ ɪz nˈaɪs tədˈeɪ."  # noqa: RUF001


def piper_feed(cache, phonemes):
    config = json.loads(cache.get("piper/model.onnx.json").read_text(encoding="utf-8"))
    ids = [config["phoneme_id_map"][symbol][0] for symbol in f"^_{'_'.join(phonemes)}_$"]
    # The two zeros mute the model's random numbers.
    scales = np.array([0, 1, 0], np.float32)
    feed = {"input": np.array([ids], np.int64), "input_lengths": np.array([len(ids)], np.int64), "scales": scales}
    return feed, config["audio"]["sample_rate"]


def _spoken(zoo, phonemes):
    feed, rate = piper_feed(zoo.cache, phonemes)
    [samples] = vulkan_session(zoo.cache.get("piper/model.onnx"), zoo.options).run(None, feed)
    return audio.resampled(samples.ravel(), rate)


def piper(zoo):
    # The CPU provider's optimiser alone moves this waveform by 3e-5.
    with zoo.open(zoo.cache.get("piper/model.onnx"), dataclasses.replace(L2, limit=2e-4)) as run:
        for phonemes in [PHONEMES[:9], PHONEMES]:
            feed, rate = piper_feed(zoo.cache, phonemes)
            seconds = run(feed)["output"].size / rate
    assert 2 < seconds < 5, seconds
    return f"speaks for {seconds:.1f} s"


def kokoro(zoo):
    path, rate = zoo.cache.get("kokoro/model.onnx"), 24_000
    vocabulary = json.loads(zoo.cache.get("kokoro/tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    feed = {
        "input_ids": np.array([[vocabulary[symbol] for symbol in f"${PHONEMES[:22]}.$"]], np.int64),
        # A voice is a vector of about this size.
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
    # On the CPU alone, a change in rounding moves the spectrum by 2 to 2.7 dB.
    with zoo.open(path, Measure("mel spectrum, dB", functools.partial(audio.spectral_distance, rate=rate), 3)) as run:
        seconds = run(feed)["waveform"].size / rate
    return f"speaks for {seconds:.1f} s; {zoo.check_nodes(path, feed)} nodes agree"


def _silero_error(got, want):
    """The CPU provider's sigmoid is off by 1e-7 however small its result, so a probability is measured against 1."""
    return abs(got.item() - want.item()) if want.size == 1 else relative_error(got, want)


def silero(zoo):
    chunk, context = 512, 64
    hiss = np.random.default_rng(0).normal(0, 1e-3, 32 * chunk).astype(np.float32)
    samples = np.concatenate([hiss, _spoken(zoo, PHONEMES)])
    state, chances = np.zeros((2, 1, 128), np.float32), []
    measure = Measure("relative L2; absolute for the probability", _silero_error, L2.limit)
    with zoo.open(zoo.cache.get("silero/silero_vad.onnx"), measure) as run:
        for window in np.lib.stride_tricks.sliding_window_view(samples, context + chunk)[::chunk]:
            outputs = run({"input": window[None].copy(), "state": state, "sr": np.array(audio.RATE, np.int64)})
            state = outputs["stateN"]
            chances.append(outputs["output"].item())
    before, during = np.split(np.array(chances) > 0.5, [len(hiss) // chunk - 1])
    assert (before.any(), during.mean() > 0.8) == (False, True), np.round(chances, 2)
    return "tells Piper's speech from hiss"


def whisper(zoo):
    folder = zoo.cache.get("whisper-tiny")
    config, words = json.loads((folder / "config.json").read_text()), tokenizer(folder / "tokenizer.json")
    with zoo.open(folder / "encoder_model.onnx") as run:
        heard = run({"input_features": audio.whisper_features(_spoken(zoo, DICTATED_PHONEMES))})["last_hidden_state"]

    heads, layers = config["decoder_attention_heads"], range(config["decoder_layers"])
    slots = [
        f"{layer}.{side}.{part}" for layer in layers for side in ("decoder", "encoder") for part in ("key", "value")
    ]
    cache = {
        f"past_key_values.{slot}": np.zeros((1, heads, 0, config["d_model"] // heads), np.float32) for slot in slots
    }
    new = [words.token_to_id(f"<|{name}|>") for name in ("startoftranscript", "en", "transcribe", "notimestamps")]
    written = []
    with zoo.open(folder / "decoder_model_merged.onnx") as run:
        while len(written) < 24 and new != [config["eos_token_id"]]:
            feed = {"input_ids": np.array([new], np.int64), "encoder_hidden_states": heard}
            outputs = run(feed | {"use_cache_branch": np.array([bool(written)])} | cache)
            # Only the first step computes the keys and values of the sound.
            fresh = [slot for slot in slots if not written or "decoder" in slot]
            cache |= {f"past_key_values.{slot}": outputs[f"present.{slot}"] for slot in fresh}
            new = [int(outputs["logits"][0, -1].argmax())]
            written += new
    text = words.decode(written).strip()
    assert re.findall(r"\w+", text.lower()) == re.findall(r"\w+", DICTATION.lower()), text
    return f'hears Piper say "{text}"'
