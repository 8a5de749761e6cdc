"""Rank sentences by how near their meaning is to a query's, with MiniLM on the GPU."""

import argparse
import statistics
import sys
import time

import numpy as np
import numpy.typing as npt
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-5
QUERY = "How do I make my program run faster?"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Profile the code first, then optimise the slowest loop.",
    "She ran the marathon in under three hours.",
    "A graphics card can speed up heavy computation.",
    "The museum is closed on Mondays.",
]

Feed = dict[str, npt.NDArray[np.int64]]
Floats = npt.NDArray[np.float32]


def tokenize(texts: list[str]) -> Feed:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(texts, padding=Padding())
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
    }


def timed(session: ort.InferenceSession, feed: Feed) -> tuple[Floats, float]:
    """The output, and the median time in milliseconds of the runs after the first."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        output = session.run(None, feed)[0]
        times.append(time.perf_counter() - start)
    return output, statistics.median(times[1:]) * 1e3


def similarities(hidden: Floats, mask: npt.NDArray[np.int64]) -> list[float]:
    """The cosine between the first text's mean token and each other's."""
    embeddings = (hidden * mask[:, :, None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return [float(embedding @ embeddings[0]) for embedding in embeddings[1:]]


def device_name() -> str:
    for device in ort.get_ep_devices():
        if device.ep_name == vk.get_ep_name() and device.ep_metadata["default"] == "1":
            return f"{device.ep_metadata['name']}, {device.ep_metadata['tier']} tier"
    sys.exit("error: no Vulkan device is usable; `.venv/bin/vonnx devices` says why")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, metavar="sentence")
    arguments = parser.parse_args()

    print(f"==> Loading {MODEL}. The first time, that downloads 90 MB from Hugging Face.", file=sys.stderr)
    try:
        path, feed = hf_hub_download(MODEL, "onnx/model.onnx"), tokenize([arguments.query, *arguments.sentences])
    except OSError as error:
        sys.exit(f"error: cannot download {MODEL}: {error}")

    vk.register()
    device = device_name()
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    hidden, gpu_ms = timed(ort.InferenceSession(path, options, [vk.get_ep_name()], enable_fallback=False), feed)
    expected, cpu_ms = timed(ort.InferenceSession(path, providers=["CPUExecutionProvider"]), feed)
    relative_error = float(np.linalg.norm(hidden - expected) / np.linalg.norm(expected))

    print(f"\n{arguments.query}\n")
    scores = similarities(hidden, feed["attention_mask"])
    for score, sentence in sorted(zip(scores, arguments.sentences, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")
    texts, tokens = feed["input_ids"].shape
    print(f"\nDevice     {device}, with no node on the CPU")
    print(f"Time       {gpu_ms:.2f} ms for {texts} texts of {tokens} tokens; ORT's CPU provider takes {cpu_ms:.2f} ms")
    print(f"Agreement  relative error {relative_error:.1e} against ORT's CPU provider")
    if not relative_error <= TOLERANCE:
        sys.exit(f"error: that is above {TOLERANCE:.0e}; please report it, with the output of `vonnx devices`")


if __name__ == "__main__":
    main()
