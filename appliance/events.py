"""What a reply is made of, whichever dialect carries it and whether or not it is streamed."""

from typing import Literal

from msgspec import Struct

FinishReason = Literal["stop", "length"]


class Token(Struct, frozen=True, array_like=True):
    # Bytes, because a token may end in the middle of a character.
    piece: bytes
    control: bool = False
    logprob: float | None = None
    alternatives: tuple[tuple[bytes, float], ...] = ()


class Text(Struct, frozen=True):
    choice: int
    text: str
    # The tokens behind the text, if the request asked for log-probabilities.
    tokens: list[Token] = []


class Finish(Struct, frozen=True):
    choice: int
    reason: FinishReason


Event = Text | Finish


class Usage(Struct):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
