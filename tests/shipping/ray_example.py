"""examples/ray_data on a Ray cluster of one machine and two devices, which talks only over loopback."""

import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from tokenizers import Tokenizer, Truncation

import real_models
from harness import cpu_session
from plugin_support import python

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/ray_data/embed.py"
WORDS = ["the", "graphics", "card", "embeds", "every", "naïve", "sentence", "of", "a", "corpus", "in", "東京"]


def two_software_devices(folder):
    """A value for VK_DRIVER_FILES. The loader makes a device of each file that names lavapipe."""
    named = os.environ.get("VK_DRIVER_FILES", "").split(os.pathsep)
    files = [*map(Path, named), *Path("/usr/share/vulkan/icd.d").glob(f"lvp_icd.{os.uname().machine}.json")]
    lavapipe = next((file for file in files if file.name.startswith("lvp_icd")), None)
    assert lavapipe, "this test needs lavapipe, which is in Debian's mesa-vulkan-drivers"
    return os.pathsep.join(str(shutil.copy(lavapipe, folder / name)) for name in ("first.json", "second.json"))


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    for file in ("tokenizer.json", "onnx/model.onnx"):
        hf_hub_download(real_models.MINILM, file)
    # Without this file, Ray asks three clouds' metadata services where it is, even with usage statistics off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {
        "HOME": str(home),
        "HF_HUB_CACHE": constants.HF_HUB_CACHE,
        "HF_HUB_OFFLINE": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # On any system, this keeps Ray on the loopback address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "VK_DRIVER_FILES": two_software_devices(home),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in environment.items():
            patch.setenv(name, value)
        import ray

        cluster = ray.init("local", num_cpus=2, num_gpus=2, object_store_memory=1 << 28, include_dashboard=False)
        try:
            assert cluster.address_info["gcs_address"].startswith("127.0.0.1:")
            patch.setenv("RAY_ADDRESS", cluster.address_info["gcs_address"])
            yield ray
        finally:
            ray.shutdown()


def test_each_worker_gets_a_device_of_its_own(ray):
    @ray.remote(num_gpus=1)
    class Worker:
        def device(self, example):
            return runpy.run_path(example)["assigned_device"]()

    workers = [Worker.remote(), Worker.remote()]
    assert sorted(ray.get([worker.device.remote(str(EXAMPLE)) for worker in workers], timeout=300)) == [0, 1]
    for worker in workers:
        ray.kill(worker)


def test_every_line_gets_the_embedding_that_the_cpu_gives_it_alone(ray, tmp_path):
    from pyarrow import parquet

    rng = np.random.default_rng(0)
    # The last line is longer than the model's limit.
    lines = [f"{index} {' '.join(rng.choice(WORDS, count))}" for index, count in enumerate([*range(1, 12)] * 2 + [300])]
    (tmp_path / "corpus").mkdir()
    for part in range(4):
        (tmp_path / f"corpus/{part}.txt").write_text("\n".join(lines[part::4]), encoding="utf-8")
    done = python(EXAMPLE, tmp_path / "corpus", tmp_path / "vectors", "--batch-size", 4)
    assert done.returncode == 0, done.stdout + done.stderr

    rows = parquet.read_table(tmp_path / "vectors").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(lines)
    tokenizer = Tokenizer.from_file(hf_hub_download(real_models.MINILM, "tokenizer.json")).compile()
    session = cpu_session(real_models.minilm())
    for row in rows:
        ids = np.array([tokenizer.encode(row["text"], padding=None, truncation=Truncation(256)).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        assert np.linalg.norm(row["embedding"] - mean / np.linalg.norm(mean)) <= real_models.TOLERANCES["f32"]
