"""One timed chat completion.

The client shares its cores with the server, and work done per chunk would tax a server for sending
many. So it uses the bare http.client, and parses all but the first token after the clock stops.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from time import perf_counter
from urllib.parse import urlsplit

import msgspec

from bench.errors import BenchError, RefusedError

Chat = list[dict[str, str]]

_GREEDY = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0, "repeat_penalty": 1}
_PATIENCE_SECONDS = 900  # A small board needs minutes for a long prompt.


class _Delta(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    delta: _Delta = msgspec.field(default_factory=_Delta)


class _Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int


class _Chunk(msgspec.Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: object = None

    @property
    def text(self) -> str:
        return "".join(choice.delta.content or "" for choice in self.choices)


@dataclass(frozen=True)
class Reply:
    """What came back, and the clock's readings in seconds."""

    text: str
    prompt_tokens: int
    tokens: int
    sent: float
    first_token: float
    ended: float


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str

    def ask(self, chat: Chat, max_tokens: int, **options: object) -> Reply:
        request = {
            "model": self.model,
            "messages": chat,
            "max_tokens": max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body = msgspec.json.encode(request | _GREEDY | options)
        address = urlsplit(self.url)
        path = address.path.rstrip("/").removesuffix("/v1") + "/v1/chat/completions"
        connect = HTTPSConnection if address.scheme == "https" else HTTPConnection
        try:
            with closing(connect(address.netloc, timeout=_PATIENCE_SECONDS)) as connection:
                sent = perf_counter()
                connection.request("POST", path, body, {"Content-Type": "application/json"})
                return _read(connection.getresponse(), sent)
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            raise BenchError(f"no usable reply from {self.url}: {error!r}") from error


def _read(response: HTTPResponse, sent: float) -> Reply:
    if response.status != 200:
        kind = RefusedError if 400 <= response.status < 500 else BenchError
        raise kind(f"HTTP {response.status}: {response.read(300).decode(errors='replace').strip()}")
    first = next((chunk for chunk in _chunks(response) if chunk.text), None)
    first_token = perf_counter()
    if first is None:
        raise BenchError("the reply holds no text")
    rest = response.read()
    ended = perf_counter()

    chunks = [first, *_chunks(rest.splitlines())]
    usage = next((chunk.usage for chunk in reversed(chunks) if chunk.usage), None)
    if usage is None:
        raise BenchError("the stream ended without usage, so its tokens cannot be counted")
    text = "".join(chunk.text for chunk in chunks)
    return Reply(text, usage.prompt_tokens, usage.completion_tokens, sent, first_token, ended)


def _chunks(lines: Iterable[bytes]) -> Iterator[_Chunk]:
    for line in lines:
        field, _, value = line.partition(b":")
        if field == b"data" and value.strip() != b"[DONE]":
            chunk = msgspec.json.decode(value, type=_Chunk)
            if chunk.error:
                raise BenchError(f"the stream broke off: {chunk.error}")
            yield chunk
