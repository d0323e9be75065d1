"""What a reply is made of, whichever dialect carries it and whether or not it is streamed."""

from typing import Literal

from msgspec import Struct

from appliance.core.request import ToolCall

FinishReason = Literal["stop", "length", "tool_calls"]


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


class Reasoning(Struct, frozen=True):
    choice: int
    text: str


class ToolCallEvent(Struct, frozen=True):
    """A tool call, always whole and with an id. `index` counts a choice's calls from 0."""

    choice: int
    index: int
    call: ToolCall


class Finish(Struct, frozen=True):
    choice: int
    reason: FinishReason
    stop_string: str | None = None


# For each choice they come in this order.
Event = Reasoning | Text | ToolCallEvent | Finish


class Usage(Struct):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    # Those of `completion_tokens` that went into reasoning.
    reasoning_tokens: int = 0
