"""The chunks of a streamed reply, as OpenAI's imitators write them. Any field may be null."""

import re
from itertools import zip_longest
from typing import Any

from msgspec import Struct, field

from appliance.core.events import Token, Usage

_PART_OF_A_CHARACTER = re.compile(r"bytes:(\\x[0-9a-f]{2})+")


class FunctionDelta(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class ToolCallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: FunctionDelta | None = None


class Delta(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # vLLM's and Ollama's name for it.
    tool_calls: list[ToolCallDelta] | None = None


class _TokenLogprob(Struct):
    token: str
    logprob: float | None = None
    data: list[int] | None = field(default=None, name="bytes")
    top_logprobs: "list[_TokenLogprob] | None" = None

    @property
    def piece(self) -> bytes:
        return bytes(byte % 256 for byte in self.data) if self.data else self.token.encode()

    def scored(self) -> Token:
        others = [
            (it.piece, it.logprob) for it in self.top_logprobs or [] if it.logprob is not None
        ]
        return Token(self.piece, logprob=self.logprob, alternatives=tuple(others))


class _Logprobs(Struct):
    content: list[_TokenLogprob] | None = None
    # The older form, which text completions have.
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None


class Choice(Struct):
    delta: Delta | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None

    def tokens(self) -> list[Token]:
        given = self.logprobs or _Logprobs()
        if given.content:
            return [entry.scored() for entry in given.content]
        columns = given.tokens or [], given.token_logprobs or [], given.top_logprobs or []
        return [
            Token(_piece(text), False, score, tuple((_piece(k), v) for k, v in (top or {}).items()))
            for text, score, top in zip_longest(*columns)
            if text is not None
        ]


def _piece(spelling: str) -> bytes:
    if _PART_OF_A_CHARACTER.fullmatch(spelling):
        return bytes.fromhex(spelling.removeprefix("bytes:").replace("\\x", ""))
    return spelling.encode()


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class WireUsage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    def usage(self) -> Usage:
        """Callers subtract the parts from the wholes, and divide by times."""
        prompt, completion = bounded(self.prompt_tokens), bounded(self.completion_tokens)
        cached = (self.prompt_tokens_details or _Details()).cached_tokens
        reasoning = (self.completion_tokens_details or _Details()).reasoning_tokens
        return Usage(prompt, bounded(cached, prompt), completion, bounded(reasoning, completion))


def bounded(count: int | None, most: int = 2**31) -> int:
    return min(max(0, count or 0), most)


class StreamChunk(Struct):
    choices: list[Choice] | None = None
    usage: WireUsage | None = None
    error: object = None
