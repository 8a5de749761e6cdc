"""Spectra, against NumPy in f64, and windows and filters."""

import numpy as np
import pytest

from harness import assert_close, check, check_op, const, op_model, parse, random, vulkan_session


def run(op, inputs, **attributes):
    model, feeds = op_model(op, inputs, **attributes)
    return vulkan_session(model).run(None, feeds)[0]


def as_complex(parts):
    return parts.astype(np.float64) @ np.array([1, 1j])[: parts.shape[-1]]


def as_parts(numbers):
    return np.stack([numbers.real, numbers.imag], -1).astype(np.float32)


# The long ones are split once, split twice, prime, and a multiple of a large prime.
@pytest.mark.parametrize("length", [1, 20, 401, 1200, 1 << 17, 1031, 3 * 521])
def test_dft_of_any_length(length):
    x = random(2, length, 2)
    assert_close(run("DFT", [x]), as_parts(np.fft.fft(as_complex(x))))


@pytest.mark.parametrize("length", [6, 15, 600, 523])
def test_real_signals_there_and_back(length):
    x = random(9, 3, 1)
    spectrum = run("DFT", [x, np.array(length), const(0)], onesided=1)
    assert_close(spectrum, as_parts(np.fft.rfft(x[..., 0].astype(np.float64), length, 0)))
    spectrum = random(*spectrum.shape)
    expected = np.fft.irfft(as_complex(spectrum), length, 0)[..., None].astype(np.float32)
    assert_close(run("DFT", [spectrum, np.array(length), const(0)], onesided=1, inverse=1), expected)


def test_inverse_along_the_old_default_axis():
    x = random(2, 12, 5, 2)
    assert_close(run("DFT", [x], inverse=1, opset=17), as_parts(np.fft.ifft(as_complex(x), axis=1)))


@pytest.mark.parametrize(("length", "step"), [(20, 5), (400, 160), (1024, 256)])
def test_stft(length, step):
    window = np.hanning(length).astype(np.float32)
    text = "(float[N, L, 1] x) => (float[N, F, B, 2] y) { y = STFT(x, step, window) }"
    session = vulkan_session(parse(text, step=np.int64(step), window=window))
    for x in [random(1, length, 1), random(2, 3001, 1)]:
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(np.float64), length, 1)[:, ::step]
        assert_close(session.run(None, {"x": x})[0], as_parts(np.fft.rfft(frames * window)))


def test_real_frequencies_have_no_imaginary_noise():
    """Vocoders take the phase, which noise of either sign would move by a whole turn."""
    spectrum = run("STFT", [random(1, 100), const(5), None, const(20)])
    imaginary = spectrum[:, :, [0, -1], 1]
    assert 0 < imaginary.min() <= imaginary.max() < 1e-17


def test_only_silence_has_no_phase():
    steady, silent = run("STFT", [np.float32([[0.25] * 40, [0] * 40]), const(5), None, const(20)])
    assert steady[..., 0].all()
    assert not silent.any()


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op, periodic):
    model = parse(f"(int64 size) => (float[N] y) {{ y = {op}<periodic = {periodic}>(size) }}")
    check(model, {"size": np.array(7)}, {"size": np.array(400)})


def test_mel_weight_matrix():
    check_op("MelWeightMatrix", [np.int64(80), np.int64(400), np.int64(16000), np.float32(20), np.float32(8000)])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("DFT", [random(1, 4, 1), np.array(0)], "length of its transform is 0"),
        ("STFT", [random(1, 8, 1), np.array(0), None, np.array(4)], "frame_step is 0"),
        ("STFT", [random(1, 8, 1), np.array(1), None, np.array(9)], "longer than its signal"),
        ("HannWindow", [np.array(-1)], "negative size"),
    ],
)
def test_bad_lengths(op, inputs, message):
    with pytest.raises(Exception, match=message):
        run(op, inputs)
