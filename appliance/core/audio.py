"""Sound, and what is heard in it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

LOWEST_RATE, HIGHEST_RATE = 4000, 384_000

# OpenAI's names, and `raw` for 16-bit samples at the voice's own rate.
AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "raw"]


class PcmFormat(Struct, frozen=True):
    rate: Annotated[int, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)]
    # In bytes.
    width: Literal[1, 2, 4]
    channels: Annotated[int, Meta(ge=1, le=8)]

    @property
    def bytes_per_second(self) -> int:
        return self.rate * self.width * self.channels


class Hints(Struct, frozen=True, kw_only=True):
    """What a caller knows of a recording, and wants to know."""

    # In ISO 639-1. Without one, it is told from the first words.
    language: str | None = None
    translate: bool = False
    prompt: str = ""
    # What a short utterance without a prompt is likely to mention.
    names: tuple[str, ...] = ()
    temperature: float = 0
    timestamps: Literal["none", "segment", "word"] = "none"


class Word(Struct, frozen=True):
    word: str
    # In seconds from the recording's start.
    start: float
    end: float


class Segment(Struct, frozen=True, kw_only=True):
    # With the space before it, in a language that has one.
    text: str
    start: float
    end: float
    words: list[Word] = []
    tokens: list[int] = []
    avg_logprob: float = 0
    compression_ratio: float = 0
    no_speech_prob: float = 0
