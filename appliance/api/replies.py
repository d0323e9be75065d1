"""Sending a reply, streamed or whole. A dialect supplies only the encoding."""

from typing import Protocol

import msgspec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from appliance.api.call import Call
from appliance.api.failures import named
from appliance.errors import RocklingError
from appliance.events import Event, Usage
from appliance.request import Request
from appliance.serving.reply import joined


class Encoder(Protocol):
    stream_type: str

    def opening(self, usage: Usage) -> bytes:
        """`usage` has the prompt's size by now."""

    def heartbeat(self) -> bytes:
        """Keeps a stream from timing out while a long prompt is read."""

    def slice(self, events: list[Event]) -> bytes: ...

    def closing(self, usage: Usage) -> bytes: ...

    def failure(self, error: RocklingError) -> bytes: ...

    def whole(self, events: list[Event], usage: Usage) -> object: ...


async def reply_to(call: Call, request: Request, encoder: Encoder, *, stream: bool) -> ASGIApp:
    if stream:
        return _Stream(call, request, encoder)
    async with call.tracked(), call.parts.inference.generate(request, call.record) as reply:
        events = joined([event async for part in reply for event in part])
    body = msgspec.json.encode(encoder.whole(events, reply.usage))
    return ASGIResponse(body=body, media_type="application/json")


class _Stream:
    """Its status waits until the request is accepted, so that a refusal is a plain error."""

    def __init__(self, call: Call, request: Request, encoder: Encoder) -> None:
        self._call = call
        self._request = request
        self._encoder = encoder

    async def __call__(self, _scope: Scope, _receive: Receive, send: Send) -> None:
        call, encoder, begun = self._call, self._encoder, False

        async def write(body: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        headers = [
            (b"content-type", encoder.stream_type.encode()),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),  # Or nginx holds the tokens back.
        ]
        try:
            async with (
                call.tracked(),
                call.parts.inference.generate(self._request, call.record) as reply,
            ):
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                begun = True
                await write(encoder.opening(reply.usage))
                async for events in reply:
                    await write(encoder.slice(events))
            ending = encoder.closing(reply.usage)
        except Exception as error:
            if not begun:
                raise
            ending = encoder.failure(named(call, error))
        await write(ending, more=False)
