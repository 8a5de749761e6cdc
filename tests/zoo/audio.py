"""The signal processing that the speech models leave to their callers."""

import numpy as np

RATE = 16_000
WINDOW, HOP, BANDS = 400, 160, 80


def resampled(samples, rate):
    count = len(samples) * RATE // rate
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)


def spectra(samples, window, hop):
    """[frames, frequencies] under a periodic Hann window."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.ravel(), window)[::hop]
    return np.fft.rfft(frames * np.hanning(window + 1)[:-1])


def _mel_filters():
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(frequencies, three, [0, 2 / (three[2] - three[0]), 0]) for three in corners])


def log_mel(samples):
    """[bands, frames] in bels, down to 8 below the loudest, from samples at `RATE`."""
    padded = np.pad(samples, WINDOW // 2, mode="reflect")
    power = np.abs(spectra(padded, WINDOW, HOP)[:-1]) ** 2
    bels = np.log10(np.maximum(_mel_filters() @ power.T, 1e-10))
    return np.maximum(bels, bels.max() - 8)


def whisper_features(samples):
    return ((log_mel(np.pad(samples, (0, 30 * RATE - len(samples)))) + 4) / 4)[None].astype(np.float32)


def spectral_distance(got, want, rate):
    """The mean gap in decibels between two sounds' mel spectra, which ignores phase."""
    assert got.shape == want.shape
    return float(10 * np.abs(log_mel(resampled(got.ravel(), rate)) - log_mel(resampled(want.ravel(), rate))).mean())
