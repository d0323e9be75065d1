"""The speech benchmark times a transcript from the end of speech, not that of the recording."""

import numpy as np

from bench.voice.clips import Clip

RATE = 16_000


def test_neither_a_rooms_noise_nor_a_click_counts_as_speech():
    samples = np.random.default_rng(1).normal(0, 400, 3 * RATE)
    samples[:RATE] += 10_000 * np.sin(np.arange(RATE) / 10)
    samples[-1000:-900] = 9000
    clip = Clip("A command", RATE, samples.astype("<i2").tobytes())
    assert clip.until(0.7) == clip.samples[: 2 * int(1.7 * RATE)]
