"""One recording on its way to text: a file, or a stream that is still being spoken."""

import io
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from appliance.core.audio import Hints, Segment
from appliance.core.errors import TooLargeError
from appliance.engines import protocol
from appliance.engines.priority import JobRank, awaited
from appliance.engines.speech.decoding import AudioFile, PcmStream, Samples
from appliance.engines.speech.windows import Window, WindowFinder

# Up to this length, somebody has just said it and is waiting.
_UTTERANCE_SECONDS = 30
# For a file that does not tell its length: browsers record at 32 kbit/s or more.
_BYTES_PER_SECOND = 4000
_DECODED_PER_STEP = 10
# As much work as reading this many tokens, for each second.
_WORK_PER_SECOND = 50


class Recognised(NamedTuple):
    language: str | None
    segments: list[Segment]


class Recogniser(Protocol):
    def recognise(self, window: Window, hints: Hints) -> Recognised: ...


class ListeningJob:
    def __init__(self, recogniser: Recogniser, command: protocol.Transcribe) -> None:
        self.rank = JobRank(command.priority, 0)
        self._recogniser = recogniser
        self._command = command
        self._hints = command.hints
        self._finder = WindowFinder()
        self._stream = PcmStream(command.pcm) if command.pcm else None
        # What a stream has brought, and has not been looked at yet.
        self._backlog: deque[bytes] = deque()
        self._file = io.BytesIO()
        # Set while a file is being decoded.
        self._blocks: Iterator[Samples] | None = None
        # The length of all that has come. For a file, it is a guess until that has been decoded.
        self._seconds = 0.0
        self._has_ended = False
        # What a stream is likely to end with, and the last such window that has been recognised.
        self._likely: Window | None = None
        self._ahead: tuple[tuple[float, float], Recognised] | None = None

    @property
    def has_work(self) -> bool:
        return bool(self._has_ended or self._finder.closed or self._backlog or self._likely)

    def feed(self, data: bytes, *, last: bool) -> None:
        self._has_ended = last
        if self._stream:
            self._backlog.append(data)
            self._seconds += len(data) / self._stream.pcm.bytes_per_second
            if self._is_utterance:  # A longer one can come far faster than speech, and takes turns.
                self._follow(self._stream)
        else:
            self._file.write(data)
            if last:
                self._open_file()
        self._update_rank()

    def step(self) -> list[protocol.EngineOutput]:
        number, outputs = self._command.job, list[protocol.EngineOutput]()
        if self._finder.closed:
            window = self._finder.closed.popleft()
            language, segments = self._known(window) or self._recognise(window)
            self._hints = replace(self._hints, language=language)
            outputs += (protocol.Heard(number, segment) for segment in segments)
        elif self._blocks:
            self._decode_some(self._blocks)
        elif self._stream and self._backlog:
            self._follow(self._stream)
        elif window_ahead := self._likely:
            # A client waits out a longer silence before it says that the speaker has finished.
            self._ahead = (window_ahead.start, window_ahead.seconds), self._recognise(window_ahead)
            self._likely = None
        if self._has_ended and not (self._finder.closed or self._blocks or self._backlog):
            outputs.append(protocol.Transcribed(number, self._hints.language, self._finder.seconds))
        self._update_rank()
        return outputs

    @property
    def _is_utterance(self) -> bool:
        return max(self._seconds, self._finder.seconds) <= _UTTERANCE_SECONDS

    def _known(self, window: Window) -> Recognised | None:
        is_same = self._ahead and self._ahead[0] == (window.start, window.seconds)
        return self._ahead[1] if self._ahead and is_same else None

    def _recognise(self, window: Window) -> Recognised:
        hints = self._hints if self._is_utterance else replace(self._hints, names=())
        return self._recogniser.recognise(window, hints)

    def _follow(self, stream: PcmStream) -> None:
        until = self._finder.seconds + _DECODED_PER_STEP
        while self._backlog and self._finder.seconds < until:
            for samples in stream.convert(self._backlog.popleft()):
                self._add(samples)
        if self._has_ended and not self._backlog:
            self._finder.finish()
        likely = self._finder.likely()
        self._likely = likely if likely and not self._known(likely) else None

    def _open_file(self) -> None:
        size = self._file.tell()
        self._file.seek(0)
        file = AudioFile(self._file)
        self._check_length(file.seconds or 0)
        self._blocks, self._seconds = file.blocks(), file.seconds or size / _BYTES_PER_SECOND

    def _decode_some(self, blocks: Iterator[Samples]) -> None:
        until = self._finder.seconds + _DECODED_PER_STEP
        for samples in blocks:
            self._add(samples)
            if self._finder.seconds >= until:
                return
        self._blocks, self._seconds = None, 0
        self._finder.finish()

    def _add(self, samples: Samples) -> None:
        self._finder.add(samples)
        self._check_length(self._finder.seconds)

    def _check_length(self, seconds: float) -> None:
        if seconds > 60 * (limit := self._command.max_minutes):
            raise TooLargeError(
                f"The recording is longer than {limit} min. Split it, or raise the limit: "
                "rockling config max_audio_minutes=N",
                param="file",
            )

    def _update_rank(self) -> None:
        windows = (*self._finder.closed, *filter(None, [self._likely]))
        undecoded = max(0, self._seconds - self._finder.seconds)
        self.rank.work = _WORK_PER_SECOND * (1 + undecoded + sum(it.seconds for it in windows))
        priority = self._command.priority
        self.rank.priority = awaited(priority) if self._is_utterance else priority
