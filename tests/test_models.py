"""Real models and real exports, through ONNX Runtime with no node on the CPU, and through the command."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import command
import real_models
from harness import vulkan_session
from real_models import TOLERANCES, Reference

EXPORTS = sorted(Path(__file__).with_name("exports").glob("*.onnx"))
# With no cap, the device's highest tier runs. Only f16 has kernels above the portable one.
SETTINGS = [("f32", {}), ("f16", {}), ("f16", {"tier": "portable"})]


@dataclass
class Model:
    path: Path
    precision: str
    options: dict[str, str]
    reference: Reference

    def check(self, feed, outputs):
        assert [output.dtype for output in outputs] == [self.dtype]
        [error] = self.reference.errors(feed, outputs)
        assert error <= TOLERANCES[self.precision], {name: array.shape for name, array in feed.items()}

    def check_command(self, feed, folder, *flags):
        options = [f"--{key}={value}" for key, value in self.options.items()]
        self.check(feed, list(command.run(self.path, feed, folder, *options, *flags).values()))

    @property
    def dtype(self):
        return {"f32": np.float32, "f16": np.float16}[self.precision]


def model_fixture(build):
    @pytest.fixture(scope="module", params=SETTINGS, ids=lambda setting: "-".join([setting[0], *setting[1].values()]))
    def fixture(request, tmp_path_factory):
        precision, options = request.param
        model, path = real_models.in_precision(build(), precision), tmp_path_factory.mktemp("model") / "model.onnx"
        onnx.save(model, path)
        yield Model(path, precision, options, Reference(model))
        path.unlink()

    return fixture


minilm = model_fixture(real_models.minilm)
resnet50 = model_fixture(real_models.resnet50)


def tokens(batch, length, vocabulary=30522, seed=0):
    """The first text is whole, and the others are padded."""
    rng = np.random.default_rng([batch, length, seed])
    lengths = [length, *rng.integers(1, length + 1, batch - 1)]
    mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)
    ids, types = (rng.integers(0, limit, mask.shape) * mask for limit in (vocabulary, 2))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def pictures(batch, height, width, dtype):
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, 3, height, width)).astype(dtype)}


def fusions(path, *shapes):
    flags = [f"--shape={shape}" for shape in shapes or ["input_ids=2,9"]]
    counted = command.field(command.succeeds("explain", path, *flags), "Fusions")
    return {name: int(count) for count, name in (part.split(" ", 1) for part in counted.split(", "))}


def test_minilm_in_ort_at_any_batch_and_length(minilm):
    session = vulkan_session(minilm.path, minilm.options)
    # The last shape has been recorded before, with other values.
    for seed, (batch, length) in enumerate([(3, 17), (1, 1), (1, 129), (9, 6), (2, 32), (3, 17)]):
        feed = tokens(batch, length, seed=seed)
        minilm.check(feed, session.run(None, feed))


def test_minilm_from_the_command(minilm, tmp_path):
    minilm.check_command(tokens(2, 11), tmp_path)


def test_resnet50_in_ort(resnet50):
    session = vulkan_session(resnet50.path, resnet50.options)
    for shape in [(1, 224, 224), (3, 33, 47)]:
        feed = pictures(*shape, resnet50.dtype)
        resnet50.check(feed, session.run(None, feed))


def test_resnet50_from_the_command(resnet50, tmp_path):
    flags = ["--streams=4", "--force-staging"]
    resnet50.check_command(pictures(2, 64, 64, resnet50.dtype), tmp_path, *flags)


@pytest.mark.parametrize(
    ("build", "feed"), [(real_models.minilm, tokens(3, 17)), (real_models.resnet50, pictures(1, 64, 64, np.float32))]
)
def test_f32_models_hold_up_in_half_precision(build, feed):
    model = build()
    [error] = Reference(model).errors(feed, vulkan_session(model, {"precision": "f16"}).run(None, feed))
    assert TOLERANCES["f32"] < error <= TOLERANCES["f16"]


def test_minilm_is_fetched_by_name_and_fused():
    found = fusions(real_models.MINILM)
    assert (found.get("LayerNorm"), found.get("Gelu"), found.get("Attention")) == (13, 6, 6)


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_exports_are_fused(path):
    found = fusions(path)
    assert (found.get("LayerNorm"), found.get("Gelu"), found.get("Attention")) == (5, 2, 2)


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_exports_agree_with_the_cpu(path, tmp_path):
    model = Model(path, path.stem.rsplit("-", 1)[1], {}, Reference(onnx.load(path)))
    session = vulkan_session(path)
    for batch, length in [(3, 7), (1, 1), (2, 40)]:
        feed = tokens(batch, length, vocabulary=50)
        model.check(feed, session.run(None, feed))
    model.check_command(tokens(3, 9, vocabulary=50), tmp_path)


@pytest.mark.parametrize("name", ["bert4-eager-script14-f32", "bert5-sdpa-dynamo18-f32"])
def test_exports_agree_without_fusion(name, tmp_path):
    path = EXPORTS[0].with_stem(name)
    Model(path, "f32", {}, Reference(onnx.load(path))).check_command(tokens(3, 9, 50), tmp_path, "--no-fusion")
