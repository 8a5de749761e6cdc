"""What ONNX Runtime's quantisers and exporters write, at sizes and with mistakes that the sweep does not draw."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from harness import assert_close, check_op, const, cpu_session, parse, random, run_op, vulkan_session

MS = {"domain": "com.microsoft"}


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_lstm_is_as_near_to_its_original_as_on_the_cpu(per_channel, tmp_path):
    original = parse(
        """(float[20, 2, 24] x) => (float[20, 2, 2, 48] y) {
            y = LSTM<hidden_size = 48, direction = "bidirectional">(x, w, r) }""",
        w=random(2, 192, 24) / 5,
        r=random(2, 192, 48) / 7,
    )
    feeds, path = {"x": random(20, 2, 24)}, tmp_path / "lstm.onnx"
    exact = cpu_session(original).run(None, feeds)[0]
    quantize_dynamic(original, path, per_channel=per_channel)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    ours, theirs = (np.std(session(path).run(None, feeds)[0] - exact) for session in (vulkan_session, cpu_session))
    assert ours <= theirs


def test_bitsandbytes_weights_that_are_constants():
    weights = [const(random(96 * 128, dtype=np.uint8, low=0, high=256)), const(random(96 * 4, low=0.1, high=1))]
    check_op("MatMulBnb4", [random(3, 256), *weights], K=256, N=96, block_size=64, quant_type=1, **MS)


def test_inverse_of_larger_matrices():
    x = random(3, 70, 70, dtype=np.float64)
    assert_close(run_op("Inverse", [x], **MS)[0], np.linalg.inv(x), 1e-9)


def test_a_singular_matrix_has_no_finite_inverse():
    singular, regular = run_op("Inverse", [np.float32([[[1, 2], [2, 4]], [[0, 2], [4, 0]]])], **MS)[0]
    assert not np.isfinite(singular).any()
    assert regular.tolist() == [[0, 0.25], [0.5, 0]]


@pytest.mark.parametrize(
    ("past", "width", "beam", "message"),
    [(4, 2, 0, "cache holds 4"), (-1, 2, 0, "is -1"), (2, 0, 0, "beam_width"), (2, 2, 2, "does not exist")],
)
def test_a_decoder_step_outside_its_cache_fails(past, width, beam, message):
    inputs = [*random(3, 2, 1, 8), None, None, *random(2, 2, 2, 4, 4), np.int32([past]), np.int32([width])]
    inputs.append(np.full((1, 2, 4), beam, np.int32))
    with pytest.raises(Exception, match=message):
        run_op("DecoderMaskedMultiHeadAttention", inputs, outputs=3, num_heads=2, past_present_share_buffer=1, **MS)
