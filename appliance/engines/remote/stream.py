"""One streamed reply, from the server's bytes to a job's outputs."""

import secrets
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from appliance.core.errors import BadReplyError
from appliance.core.events import FinishReason, Usage
from appliance.core.json_depth import ARGUMENT_DEPTH, is_deeper_than
from appliance.core.request import ToolCall
from appliance.engines.protocol import Accepted, EngineOutput, Finished, RemoteDelta
from appliance.engines.remote.chunks import Choice, Delta, FunctionDelta, StreamChunk, ToolCallDelta
from appliance.engines.remote.server import RemoteServer


@dataclass
class _PartialCall:
    """A tool call whose arguments are still arriving."""

    index: int | None
    id: str | None
    name: str = ""
    arguments: str = ""

    def is_followed_by(self, call_id: str | None, name: str | None) -> bool:
        """Some servers give all calls one index, and some repeat the name in every part."""
        if call_id and self.id:
            return call_id != self.id
        return bool(name and self.arguments and self.call())

    def call(self) -> ToolCall | None:
        if is_deeper_than(text := self.arguments.encode() or b"{}", ARGUMENT_DEPTH):
            return None
        try:
            arguments = msgspec.json.decode(text, type=dict[str, Any] | None)
        except (msgspec.DecodeError, RecursionError):
            return None
        call_id = self.id or f"call_{secrets.token_hex(8)}"
        return ToolCall(call_id, self.name, arguments or {}) if self.name else None


class ReplyStream:
    def __init__(self, job: int, server: RemoteServer) -> None:
        self._job = job
        self._server = server
        self._unread = bytearray()
        self.begun = False
        self._calls: list[_PartialCall] = []
        self._usage = Usage()
        self._reason: str | None = None

    def feed(self, data: bytes) -> Iterator[EngineOutput]:
        self._unread += data
        if b"\n" not in data:  # Or a long line would be searched again for each piece of it.
            return
        *lines, self._unread = self._unread.split(b"\n")
        for line in map(bytes, lines):
            field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if field == b"error":  # From older builds of llama-server.
                raise self._server.refusal(None, value)
            if field == b"data" and value.strip() not in (b"", b"[DONE]"):
                yield from self._read(value)

    def end(self) -> Iterator[EngineOutput]:
        yield from self.feed(b"\n")
        if not self.begun:
            raise self._server.bad_response("did not stream a reply")
        if self._reason is None:
            raise self._server.unreachable("broke off")
        if self._reason in ("abort", "error"):  # vLLM's, for a reply that it did not finish.
            raise self._server.bad_response("gave the reply up")
        calls = [call for partial in self._calls if (call := partial.call())]
        reason: FinishReason = "tool_calls" if calls else "stop"
        if self._reason == "length":
            reason = "length"
        elif len(calls) < len(self._calls):
            raise BadReplyError(
                f"The server at {self._server.url} sent a tool call without a name or valid "
                "arguments. Ask again, or choose a model that is better with tools."
            )
        if calls:
            yield RemoteDelta(self._job, calls=calls)
        yield Finished(self._job, reason, usage=self._usage)

    def _read(self, data: bytes) -> Iterator[EngineOutput]:
        chunk = self._server.decode(data, StreamChunk)
        if chunk.error:
            raise self._server.refusal(None, data)
        if not self.begun:  # The sizes come with the last chunk.
            self.begun = True
            yield Accepted(self._job, 0)
        if chunk.usage:
            self._usage = chunk.usage.usage()
        for choice in chunk.choices or []:
            yield from self._deltas(choice)

    def _deltas(self, choice: Choice) -> Iterator[RemoteDelta]:
        self._reason = choice.finish_reason or self._reason
        delta = choice.delta or Delta(choice.text)
        for part in delta.tool_calls or []:
            self._extend_call(part)
        reasoning, tokens = delta.reasoning_content or delta.reasoning or "", choice.tokens()
        # Even a part of a call is a sign of life, to a daemon that watches for stalls.
        if reasoning or delta.content or tokens or delta.tool_calls:
            yield RemoteDelta(self._job, reasoning, delta.content or "", tokens)

    def _extend_call(self, part: ToolCallDelta) -> None:
        function = part.function or FunctionDelta()
        partial = next((it for it in reversed(self._calls) if it.index == part.index), None)
        if partial is None or partial.is_followed_by(part.id, function.name):
            self._calls.append(partial := _PartialCall(part.index, part.id))
        partial.name = partial.name or function.name or ""
        if isinstance(function.arguments, dict):
            partial.arguments = msgspec.json.encode(function.arguments).decode()
        else:
            partial.arguments += function.arguments or ""
