"""Decoders whose cache grows, and MiniLM after ONNX Runtime's optimiser and quantisers, with no node on the CPU."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

import real_models
from harness import check, cpu_session, parse, random, vulkan_session
from plugin_support import counting
from real_models import TOLERANCES, Reference
from test_models import fusions, tokens

EXPORTS = Path(__file__).with_name("exports")
LLAMA = EXPORTS / "llama" / "model.onnx"


class Decoder:
    """Feeds each step its own cache from the step before, and compares every output with the CPU provider's."""

    def __init__(self, path):
        self.session, self.reference = vulkan_session(path), Reference(onnx.load(path))
        self.caches = [value for value in self.session.get_inputs() if value.name.startswith("past")]

    def start(self, batch):
        self.cache = [np.zeros((batch, value.shape[1], 0, value.shape[3]), np.float32) for value in self.caches]

    def step(self, count):
        batch, _, past, _ = self.cache[0].shape
        mask = np.ones((batch, past + count), np.int64)
        mask[1:, 0] = 0
        feed = {
            "input_ids": tokens(batch, count, vocabulary=50, seed=past)["input_ids"],
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, past:],
            **{value.name: cache for value, cache in zip(self.caches, self.cache, strict=True)},
        }
        outputs = self.session.run(None, feed)
        assert max(self.reference.errors(feed, outputs)) <= TOLERANCES["f32"], (batch, past, count)
        self.cache = outputs[1:]


def test_a_decoder_is_fused():
    found = fusions(LLAMA, "input_ids=2,9", "attention_mask=2,12", "past_key_values.0.key=2,2,3,8")
    assert (found.get("RmsNorm"), found.get("Attention")) == (5, 2)


def test_decoding_needs_no_new_trace_or_shader():
    decoder = Decoder(LLAMA)
    decoder.start(batch=1)
    with counting() as early:
        for count in [5, *[1] * 8]:
            decoder.step(count)
    with counting() as later:
        for _ in range(40):
            decoder.step(1)
    assert 1 <= early["traces"] <= 2
    assert (later["traces"], later["pipelines"]) == (0, 0)

    # Products of more than 8 rows are lowered otherwise, which takes one trace for all such sizes.
    for batch, traces in [(3, 1), (2, 0)]:
        with counting() as padded:
            decoder.start(batch=batch)
            for count in [9, 1, 4]:
                decoder.step(count)
        assert padded["traces"] == traces


def test_an_encoder_has_one_trace_and_few_shaders_for_all_shapes():
    path = EXPORTS / "bert4-sdpa-script14-f32.onnx"
    with counting() as first:
        session = check(path, tokens(2, 8, vocabulary=50))
    with counting() as later:
        for batch in 1, 2, 5:
            for length in range(1, 41):
                session.run(None, tokens(batch, length, vocabulary=50))
    assert (first["traces"], later["traces"]) == (1, 0)
    assert later["pipelines"] <= 16


def test_layers_that_differ_only_a_little_share_no_dispatches():
    """Each line is a kernel. They differ in a constant, in which operands are the same, or in a stride."""
    model = parse(
        """(float[N, N] x, float[N, N] y)
        => (float[N, N] a, float[N, N] b, float[N, N] c, float[N, N] d, float[N, N] e) {
            p = Sub(x, y)  a = Mul(p, two)
            q = Sub(y, x)  b = Mul(q, two)
            r = Sub(a, b)  c = Mul(r, three)
            s = Sub(c, c)  d = Mul(s, two)
            t = Transpose(a)  u = Sub(c, t)  e = Mul(u, two)
        }""",
        two=np.float32(2),
        three=np.float32(3),
    )
    check(model, *({"x": random(n, n), "y": random(n, n, seed=1)} for n in (4, 7)))


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.fixture(scope="module")
def optimised(tmp_path_factory):
    path = tmp_path_factory.mktemp("optimised") / "model.onnx"
    optimize_model(real_models.minilm(), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(path)
    yield path
    path.unlink()


def assert_points_the_same_way(path):
    """Activations that are quantised amplify rounding: the CPU's optimiser alone moves these results by a tenth."""
    session, reference = vulkan_session(path), cpu_session(path)
    for feed in tokens(3, 17), tokens(1, 2):
        actual, expected = (runner.run(None, feed)[0].ravel() for runner in (session, reference))
        assert actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected) > 0.99


def test_minilm_after_the_optimiser(optimised):
    assert operators(optimised) >= {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    feed = tokens(3, 17)
    [error] = Reference(onnx.load(optimised)).errors(feed, vulkan_session(optimised).run(None, feed))
    assert error <= TOLERANCES["f32"]


def test_minilm_after_the_optimiser_and_the_quantiser(optimised, tmp_path):
    path = tmp_path / "model.onnx"
    quantize_dynamic(optimised, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    assert operators(path) >= {"QAttention", "QEmbedLayerNormalization", "MatMulInteger"}
    assert_points_the_same_way(path)


def test_minilm_as_published_in_int8():
    assert_points_the_same_way(hf_hub_download(real_models.MINILM, "onnx/model_quantized.onnx"))
