"""The log-mel spectrogram that Whisper was trained on."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from appliance.engines.speech.decoding import RATE, Samples

HOP = 160

_FFT = 400
_HANN = np.hanning(_FFT + 1)[:-1].astype(np.float32)
# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def log_mel(samples: Samples, bands: int, frames: int) -> Samples:
    """By band and frame, filled up with silence to `frames`."""
    padded = np.pad(np.pad(samples, (0, _FFT)), (_FFT // 2, 0), "reflect")
    spectrum = np.fft.rfft(sliding_window_view(padded, _FFT)[::HOP][:frames] * _HANN)
    power = np.zeros((bands, frames), np.float32)
    power[:, : len(spectrum)] = _filters(bands) @ (np.abs(spectrum) ** 2).T
    levels = np.log10(np.maximum(power, 1e-10))
    scaled: Samples = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return scaled


@functools.cache
def _filters(bands: int) -> Samples:
    """Triangles of equal area, evenly spaced in mel."""
    mels = np.linspace(0, _KNEE_MEL + np.log(RATE / 2 / _KNEE_HZ) / _LOG_STEP, bands + 2)
    above = np.exp(_LOG_STEP * (mels - _KNEE_MEL))
    edges = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above)
    bins = np.fft.rfftfreq(_FFT, 1 / RATE)
    corners = sliding_window_view(edges, 3)
    triangles = [np.interp(bins, it, [0, 2 / (it[2] - it[0]), 0]) for it in corners]
    return np.array(triangles, np.float32)
