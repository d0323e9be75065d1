"""One HTTP request, with what every route needs from it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, cast

from litestar import Request

from appliance.access.callers import Caller
from appliance.access.network import Arrival
from appliance.api.bodies import Shape, convert, parse_json
from appliance.api.parts import Parts
from appliance.errors import RequestCancelledError, TooLargeError
from appliance.serving.activity import Record
from appliance.units import MB

RECORD = "rockling.record"
LOGIN_COOKIE = "rockling_login"

_PARSED_ON_THE_LOOP = 100_000


class Call(Request[Any, Any, Any]):
    @property
    def parts(self) -> Parts:
        return cast(Parts, self.app.state["parts"])

    @property
    def record(self) -> Record:
        return cast(dict[str, Record], self.scope)[RECORD]

    @cached_property
    def arrival(self) -> Arrival:
        headers = {name.lower(): ", ".join(self.headers.getall(name)) for name in self.headers}
        return Arrival(self.client.host if self.client else "", headers, self.parts.config.current)

    @property
    def origin(self) -> str:
        return self.arrival.origin

    @cached_property
    def caller(self) -> Caller:
        return self.identify()

    def identify(self) -> Caller:
        """Afresh, for a stream that may outlast its login."""
        cookie = self.cookies.get(LOGIN_COOKIE, "")
        return self.parts.access.identify(self.arrival, self.method, cookie)

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            message = await self.receive()
            if message["type"] != "http.request":
                raise _hung_up()
            yield message["body"]
            if not message.get("more_body"):
                return

    async def document(self) -> dict[str, Any]:
        config = self.parts.config.current
        body = bytearray()
        async for chunk in self.chunks():
            body += chunk
            if max(len(body), self.content_length or 0) > config.max_body_mb * MB:
                raise TooLargeError(
                    f"The body is larger than {config.max_body_mb} MB. Send less, or raise the "
                    "limit: rockling config max_body_mb=N"
                )
        if len(body) < _PARSED_ON_THE_LOOP:
            return parse_json(bytes(body), config.max_json_depth)
        return await asyncio.to_thread(parse_json, bytes(body), config.max_json_depth)

    async def decode(self, shape: type[Shape]) -> Shape:
        return convert(await self.document(), shape)

    @asynccontextmanager
    async def tracked(self) -> AsyncIterator[None]:
        """Run the block as a listed request, which a hang-up or the owner can stop."""
        self.record.via = self.arrival.headers.get("via", "")
        watcher = asyncio.create_task(self._watch_for_hang_up())
        try:
            async with self.parts.activity.track(self.record):
                yield
        finally:
            watcher.cancel()

    async def _watch_for_hang_up(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.parts.activity.interrupt(self.record.id, _hung_up())


def _hung_up() -> RequestCancelledError:
    return RequestCancelledError("The client hung up.")
