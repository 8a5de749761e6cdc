"""Stable Diffusion as three sessions of ONNX Runtime that share the GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

from harness import assert_close, cpu_session, random, vulkan_session
from pictures import unpack
from plugin_support import device_id, first_output, layers_model

IDS = random(2, 77, dtype=np.int64, low=0, high=500)
NOISE = random(1, 4, 8, 8)


def open_sessions(folder, open_session):
    return [open_session(folder / name / "model.onnx") for name in ("text_encoder", "unet", "vae_decoder")]


def encode_on_host(text_encoder):
    return text_encoder.run(["last_hidden_state"], {"input_ids": IDS})[0]


def encode_on_gpu(text_encoder):
    binding = text_encoder.io_binding()
    binding.bind_cpu_input("input_ids", IDS)
    binding.bind_output("last_hidden_state", "gpu", device_id())
    text_encoder.run_with_iobinding(binding)
    return first_output(binding)


def draw(sessions, encode):
    """Each session's result goes to the next, and the UNet's comes back to the host at every step."""
    text_encoder, unet, decoder = sessions
    text, latents = encode(text_encoder), NOISE
    for timestep in np.float32([750, 250]):
        feed = {"sample": latents.repeat(2, 0), "timestep": np.array(timestep), "encoder_hidden_states": text}
        negative, positive = unet.run(None, feed)[0]
        latents = latents - 0.5 * (negative + 2 * (positive - negative))
    return decoder.run(None, {"latent_sample": latents})[0]


@pytest.mark.parametrize(
    ("streams", "pictures", "optimised"),
    # Without the optimiser, the sessions need few shaders that `vonnx imagine` has not compiled.
    [(4, 2, False), *(pytest.param(streams, 100, True, marks=pytest.mark.long) for streams in (1, 4))],
)
def test_pictures_repeat_bit_for_bit_alone_and_beside_another_model(streams, pictures, optimised, tmp_path):
    def open_on_gpu(path):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        if not optimised:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        return vulkan_session(path, {"streams": streams}, session_options=options)

    folder = unpack("sd1-f32", tmp_path)
    sessions = open_sessions(folder, open_on_gpu)
    first = draw(sessions, encode_on_host)
    assert_close(first, draw(open_sessions(folder, cpu_session), encode_on_host), 1e-4)

    def repeat():
        for index in range(pictures):
            assert draw(sessions, [encode_on_gpu, encode_on_host][index % 2]).tobytes() == first.tobytes(), index

    repeat()
    other, feed = vulkan_session(layers_model(64)), {"h0": random(100, 64)}
    expected = other.run(None, feed)[0]
    with ThreadPoolExecutor(1) as pool:
        drawing = pool.submit(repeat)
        while not drawing.done():
            assert other.run(None, feed)[0].tobytes() == expected.tobytes()
        drawing.result()
