"""A transcript in each of OpenAI's formats."""

import html
from typing import Literal

import msgspec

from appliance.api.encoding import Json, data_event
from appliance.core.audio import Hints, Segment
from appliance.engines.protocol import Heard, Transcribed
from appliance.serving.audio import Output

Format = Literal["json", "text", "srt", "vtt", "verbose_json"]
TIMED = ("srt", "vtt", "verbose_json")


class Transcript:
    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._segments: list[Segment] = []
        self._end = Transcribed(0, None, 0)

    @property
    def _text(self) -> str:
        return "".join(segment.text for segment in self._segments).strip()

    def add(self, output: Output) -> None:
        if isinstance(output, Heard):
            self._segments.append(output.segment)
        elif isinstance(output, Transcribed):
            self._end = output

    def event(self, output: Output) -> bytes:
        """Adds it, too."""
        self.add(output)
        if not isinstance(output, Heard):
            return data_event({"type": "transcript.text.done", "text": self._text})
        text = output.segment.text
        delta = text if len(self._segments) > 1 else text.lstrip()
        return data_event({"type": "transcript.text.delta", "delta": delta})

    def whole(self, form: Format) -> tuple[bytes, str]:
        """With its media type."""
        match form:
            case "json":
                return msgspec.json.encode({"text": self._text}), "application/json"
            case "verbose_json":
                return msgspec.json.encode(self._verbose()), "application/json"
            case "text":
                return f"{self._text}\n".encode(), "text/plain"
            case "srt":
                cues = (f"{n}\n{_cue(it, ',', it.text)}" for n, it in enumerate(self._segments, 1))
                return "".join(cues).encode(), "text/plain"
            case "vtt":
                cues = (_cue(it, ".", html.escape(it.text, quote=False)) for it in self._segments)
                return "".join(["WEBVTT\n\n", *cues]).encode(), "text/vtt"

    def _verbose(self) -> Json:
        hints = self._hints
        verbose: Json = {
            "task": "translate" if hints.translate else "transcribe",
            "language": "en" if hints.translate else self._end.language or "",
            "duration": round(self._end.seconds, 3),
            "text": self._text,
            "segments": [
                {"id": number, "seek": 0, "temperature": hints.temperature}
                | {name: value for name, value in _rounded(segment).items() if name != "words"}
                for number, segment in enumerate(self._segments)
            ],
        }
        if hints.timestamps == "word":
            verbose["words"] = [_rounded(word) for it in self._segments for word in it.words]
        return verbose


def _rounded(struct: msgspec.Struct) -> Json:
    fields = msgspec.structs.asdict(struct).items()
    return {name: round(it, 3) if isinstance(it, float) else it for name, it in fields}


def _cue(segment: Segment, point: str, text: str) -> str:
    times = " --> ".join(_clock(seconds, point) for seconds in (segment.start, segment.end))
    return f"{times}\n{' '.join(text.split())}\n\n"


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
