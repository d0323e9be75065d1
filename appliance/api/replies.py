"""Sending a reply, streamed or whole. A dialect supplies only the encoding."""

import asyncio
import time
from typing import Protocol

import msgspec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from appliance.api.errors import public_error
from appliance.api.http_request import HttpRequest
from appliance.core.errors import RocklingError
from appliance.core.events import Event, Usage
from appliance.core.request import Request
from appliance.serving.reply import joined

_SECONDS_BEFORE_BEGINNING = 20
_SECONDS_BETWEEN_BEATS = 5
UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class Encoder(Protocol):
    stream_type: str

    def opening(self, usage: Usage) -> bytes:
        """`usage` has the prompt's size, unless the request is still waiting for its model."""

    def heartbeat(self) -> bytes:
        """Keeps a stream from timing out while a long prompt is read."""

    def slice(self, events: list[Event]) -> bytes: ...

    def closing(self, usage: Usage) -> bytes: ...

    def failure(self, error: RocklingError) -> bytes: ...

    def whole(self, events: list[Event], usage: Usage) -> object: ...


async def reply_to(
    http: HttpRequest, request: Request, encoder: Encoder, *, stream: bool
) -> ASGIApp:
    if stream:
        return _Stream(http, request, encoder)
    async with http.tracked(), http.services.inference.generate(request, http.stats) as reply:
        events = joined([event async for part in reply for event in part])
    body = msgspec.json.encode(encoder.whole(events, http.stats.usage))
    return ASGIResponse(body=body, media_type="application/json")


class _Stream:
    """Its status waits until the request is accepted, so that a refusal is a plain error.

    Only when loading or queueing takes so long that a proxy might give up does it begin sooner.
    """

    def __init__(self, http: HttpRequest, request: Request, encoder: Encoder) -> None:
        self._http = http
        self._request = request
        self._encoder = encoder
        self._begun = False
        self._due = time.monotonic() + _SECONDS_BEFORE_BEGINNING
        self._turn = asyncio.Lock()

    async def __call__(self, _scope: Scope, _receive: Receive, send: Send) -> None:
        http, encoder = self._http, self._encoder
        heart = asyncio.create_task(self._beat(send))
        try:
            async with (
                http.tracked(),
                http.services.inference.generate(self._request, http.stats) as reply,
            ):
                await self._write(send, b"")
                async for events in reply:
                    await self._write(send, encoder.slice(events))
            ending = encoder.closing(http.stats.usage)
        except Exception as error:
            if not self._begun:
                raise
            ending = encoder.failure(public_error(http, error))
        finally:
            heart.cancel()
        await send({"type": "http.response.body", "body": ending, "more_body": False})

    async def _beat(self, send: Send) -> None:
        while True:
            await asyncio.sleep(min(_SECONDS_BETWEEN_BEATS, self._due - time.monotonic()))
            if time.monotonic() >= self._due:
                await self._write(send, b"")
                await self._write(send, self._encoder.heartbeat())

    async def _write(self, send: Send, body: bytes) -> None:
        async with self._turn:
            if not self._begun:
                self._begun = True
                headers = [(b"content-type", self._encoder.stream_type.encode()), *UNBUFFERED]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                body = self._encoder.opening(self._http.stats.usage) + body
            self._due = time.monotonic() + _SECONDS_BETWEEN_BEATS
            await send({"type": "http.response.body", "body": body, "more_body": True})
