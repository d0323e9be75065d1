"""One HTTP request, with what every route needs from it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, TypeVar, cast

from litestar import Request

from appliance.access.callers import Caller
from appliance.access.network import ClientInfo
from appliance.api.bodies import Shape, convert, parse_json
from appliance.api.body_memory import BUDGET, BodyMemory, decoded_size
from appliance.core.errors import RequestCancelledError, RequestTimeoutError, TooLargeError
from appliance.core.units import MB, format_size
from appliance.services import Services
from appliance.serving.tracker import RequestStats
from appliance.serving.work import Work

Result = TypeVar("Result")

STATS = "rockling.stats"
LOGIN_COOKIE = "rockling_login"

_PARSED_ON_THE_LOOP = 100_000
_LEAST_PROGRESS = 500_000


class HttpRequest(Request[Any, Any, Any]):
    @property
    def services(self) -> Services:
        return cast(Services, self.app.state["services"])

    @property
    def stats(self) -> RequestStats:
        return cast(dict[str, RequestStats], self.scope)[STATS]

    @cached_property
    def client_info(self) -> ClientInfo:
        headers = {name.lower(): ", ".join(self.headers.getall(name)) for name in self.headers}
        return ClientInfo(
            self.client.host if self.client else "", headers, self.services.config.current
        )

    @cached_property
    def caller(self) -> Caller:
        return self.identify()

    def identify(self) -> Caller:
        """Afresh, for a stream that may outlast its login."""
        cookie = self.cookies.get(LOGIN_COOKIE, "")
        return self.services.access.identify(self.client_info, self.method, cookie)

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            message = await self.receive()
            if message["type"] != "http.request":
                raise _hung_up()
            yield message["body"]
            if not message.get("more_body"):
                return

    async def timely_chunks(self) -> AsyncIterator[bytes]:
        """For a body that is kept in memory, which may neither stall nor trickle."""
        seconds = self.services.config.current.upload_seconds
        clock = asyncio.get_running_loop().time
        chunks, deadline, received = self.chunks(), clock() + seconds, 0
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = await anext(chunks, None)
            except TimeoutError:
                raise RequestTimeoutError(
                    f"The body stalled: less than {format_size(_LEAST_PROGRESS)} of it came in "
                    f"{seconds} s. Check the connection and Content-Length, or raise the limit: "
                    "rockling config upload_seconds=N"
                ) from None
            if chunk is None:
                return
            yield chunk
            if (received := received + len(chunk)) >= _LEAST_PROGRESS:
                deadline, received = clock() + seconds, 0

    async def document(self) -> dict[str, Any]:
        body = bytearray()
        async for chunk in self.bounded_chunks():
            body += chunk
        await self.keep_body(await _run_on_body(decoded_size, body))
        document = await _run_on_body(parse_json, body, self.services.config.current.max_json_depth)
        # `name` is Ollama's older spelling.
        self.stats.asks_for(document.get("model") or document.get("name"))
        return document

    async def bounded_chunks(self) -> AsyncIterator[bytes]:
        """Within `max_body_mb`, and the memory that all bodies share."""
        pool = cast(dict[str, BodyMemory], self.scope)[BUDGET].arriving
        limit = self.services.config.current.max_body_mb

        async def make_room(size: int) -> None:
            if size > limit * MB:
                raise TooLargeError(
                    f"The body is larger than {limit} MB. Send less, or raise the limit: "
                    "rockling config max_body_mb=N"
                )
            await pool.claim(self.scope, size)

        await make_room(self.content_length or 0)
        size = 0
        async for chunk in self.timely_chunks():
            await make_room(size := size + len(chunk))  # A chunked body tells no length.
            yield chunk

    async def keep_body(self, size: int) -> None:
        """It has arrived, and takes this much memory until the request has been answered."""
        budget = cast(dict[str, BodyMemory], self.scope)[BUDGET]
        await budget.decoded.claim(self.scope, size)
        budget.arriving.release(self.scope)

    async def decode(self, shape: type[Shape]) -> Shape:
        return convert(await self.document(), shape)

    @asynccontextmanager
    async def tracked(self) -> AsyncIterator[None]:
        """Run the block as a listed request, which a hang-up or the owner can stop."""
        self.stats.via = self.client_info.headers.get("via", "")
        watcher = asyncio.create_task(self._watch_for_hang_up())
        try:
            async with self.services.tracker.track(self.stats):
                yield
        finally:
            watcher.cancel()

    async def answer(self, work: Work[Result]) -> Result:
        async with self.tracked():
            return await self.services.inference.answer(work)

    async def _watch_for_hang_up(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.services.tracker.interrupt(self.stats.id, _hung_up(), by="app")


async def _run_on_body(work: Callable[..., Result], body: bytearray, *arguments: object) -> Result:
    if len(body) < _PARSED_ON_THE_LOOP:
        return work(body, *arguments)
    return await asyncio.to_thread(work, body, *arguments)


def _hung_up() -> RequestCancelledError:
    return RequestCancelledError("The client hung up.")
