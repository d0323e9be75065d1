"""Encoding speech while it is being made."""

import av
import numpy as np

from appliance.core.audio import AudioFormat

# OpenAI's rate. A client of `pcm` has no other way to know it.
_RATE = 24_000
_CONTAINERS_AND_CODECS = {
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
    "flac": ("flac", "flac"),
    "wav": ("wav", "pcm_s16le"),
    "pcm": ("s16le", "pcm_s16le"),
}
# Without these, a sentence's end would wait for the next, and a WAV file have a longer header.
_OPTIONS = {"flush_packets": "1", "page_duration": "100000", "fflags": "bitexact"}


class Encoder:
    def __init__(self, audio_format: AudioFormat, rate: int) -> None:
        container, codec = _CONTAINERS_AND_CODECS[audio_format]
        self._rate = rate
        self._written = bytearray()
        self._container = av.open(self, "w", container, container_options=_OPTIONS)
        self._stream = self._container.add_stream(codec, _RATE, layout="mono", bit_rate=64_000)
        self._container.start_encoding()

    def write(self, data: bytes) -> None:
        """For FFmpeg, which thus knows that it cannot go back."""
        self._written += data

    def encode(self, samples: bytes, *, last: bool) -> bytes:
        if samples:
            frame = av.AudioFrame.from_ndarray(np.frombuffer(samples, "<i2")[None], "s16", "mono")
            frame.rate = self._rate
            self._container.mux(self._stream.encode(frame))
        if last:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        written, self._written = bytes(self._written), bytearray()
        return written
