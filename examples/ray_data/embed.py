"""Embed each line of a corpus with MiniLM on every GPU of a Ray cluster, and write the vectors as Parquet."""

import argparse
import sys
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256

Batch = dict[str, npt.NDArray[Any]]


def assigned_device() -> int:
    """The `device_id` of the GPU that Ray gave this worker.

    Ray hides the others with CUDA_VISIBLE_DEVICES, which Vulkan does not read. So Ray's GPU n is taken to be the
    machine's nth Vulkan device of the best kind. That passes over an integrated GPU beside discrete ones.
    """
    vk.register()
    devices = [device.ep_metadata for device in ort.get_ep_devices() if device.ep_name == vk.get_ep_name()]
    best_kind = devices[0]["kind"]
    ids = sorted(int(device["device_id"]) for device in devices if device["kind"] == best_kind)
    [gpu] = map(str, ray.get_gpu_ids())
    if not gpu.isdecimal() or int(gpu) >= len(ids):
        raise RuntimeError(f"Ray assigned GPU {gpu}, but Vulkan's {best_kind} devices here are 0 to {len(ids) - 1}")
    return ids[int(gpu)]


class Embedder:
    """One of the pool's actors. It keeps its session, so the model is loaded and compiled once for all its batches."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        providers = [(vk.get_ep_name(), {"device_id": assigned_device()})]
        options = ort.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        path = hf_hub_download(MODEL, "onnx/model.onnx")
        self.session = ort.InferenceSession(path, options, providers, enable_fallback=False)

    def __call__(self, batch: Batch) -> Batch:
        # With few distinct lengths, most batches replay a recording.
        padding, truncation = Padding(pad_to_multiple_of=16), Truncation(MAX_TOKENS)
        encodings = self.tokenizer.encode_batch(batch["text"].tolist(), padding=padding, truncation=truncation)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = self.session.run(None, feed)[0].sum(axis=1, where=mask[:, :, None] == 1)
        return {**batch, "embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a text file, or a folder of them, that every machine can read")
    parser.add_argument("output", help="a folder that every machine can write")
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()

    ray.init()
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if not gpus:
        sys.exit("error: Ray knows of no GPU; start each machine with `ray start --num-gpus N`")
    pool = ray.data.ActorPoolStrategy(size=gpus)
    lines = ray.data.read_text(arguments.corpus)
    # Actors that each held a CPU could leave none for reading and writing.
    embedded = lines.map_batches(Embedder, compute=pool, num_gpus=1, num_cpus=0, batch_size=arguments.batch_size)
    embedded.write_parquet(arguments.output)


if __name__ == "__main__":
    main()
