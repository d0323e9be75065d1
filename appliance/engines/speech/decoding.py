"""From whatever was recorded to 16 kHz mono, a little at a time."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from appliance.core.audio import HIGHEST_RATE, LOWEST_RATE, PcmFormat
from appliance.core.errors import InvalidRequestError

Samples = NDArray[np.float32]

RATE = 16_000

# Playlists are left out: FFmpeg would open the files and addresses that they name.
_CONTAINERS = "aac,aiff,amr,asf,caf,flac,matroska,mov,mp3,mpeg,ogg,w64,wav"
_PCM_TYPES = {1: "u1", 2: "<i2", 4: "<i4"}


class _Resampler:
    """A stream may change its rate or its channels on the way."""

    def __init__(self) -> None:
        self._source: object = None
        self._resampler: Any = None

    def convert(self, frame: Any) -> Iterator[Samples]:
        if (source := (frame.format.name, frame.layout.name, frame.rate)) != self._source:
            if not LOWEST_RATE <= frame.rate <= HIGHEST_RATE:
                raise _no_audio(f"has {frame.rate} samples a second, which cannot be speech")
            self._source, self._resampler = source, av.AudioResampler("flt", "mono", RATE)
        frame.pts = None
        for converted in self._resampler.resample(frame):
            yield converted.to_ndarray()[0]


class PcmStream:
    def __init__(self, pcm: PcmFormat) -> None:
        self.pcm = pcm
        self._resampler = _Resampler()
        self._rest = b""

    def convert(self, data: bytes) -> Iterator[Samples]:
        rate, width, channels = self.pcm.rate, self.pcm.width, self.pcm.channels
        data = self._rest + data
        whole = len(data) - len(data) % (width * channels)
        self._rest = data[whole:]
        if whole:
            values = np.frombuffer(data[:whole], _PCM_TYPES[width]).reshape(-1, channels)
            mono = values.mean(axis=1, dtype=np.float32) / 2 ** (8 * width - 1) - (width == 1)
            frame = av.AudioFrame.from_ndarray(mono[None], "flt", "mono")
            frame.rate = rate
            yield from self._resampler.convert(frame)


class AudioFile:
    def __init__(self, file: BinaryIO) -> None:
        """Its content tells its format, whatever it was called."""
        # FFmpeg would decode a cover or a video's first picture, however large.
        options = {"format_whitelist": _CONTAINERS, "max_pixels": "1"}
        try:
            self._container = av.open(file, "r", options=options, metadata_errors="ignore")
        except (av.FFmpegError, OSError, ValueError):
            raise _no_audio("is not audio, or is damaged") from None
        if not self._container.streams.audio:
            raise _no_audio("has no sound track")
        # None for a browser's recording, whose header is written before its end is known.
        self.seconds: float | None = (self._container.duration or 0) / av.time_base or None

    def blocks(self) -> Iterator[Samples]:
        """What is damaged or cut off is left out, as a player would."""
        resampler, is_empty = _Resampler(), True
        with self._container, suppress(av.FFmpegError):
            for packet in self._container.demux(audio=0):
                with suppress(av.FFmpegError, ValueError):
                    for frame in packet.decode():
                        for samples in resampler.convert(frame):
                            is_empty = False
                            yield samples
        if is_empty:
            raise _no_audio("holds no sound that can be decoded")


def _no_audio(fault: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The file {fault}. Send a recording as wav, mp3, m4a, ogg, webm or flac.", param="file"
    )
