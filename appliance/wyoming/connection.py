"""A client's events, within limits that the `wyoming` package does not set."""

import asyncio
from typing import TypeVar, cast

import msgspec
from wyoming.event import Event, Eventable, async_read_event, async_write_event

from appliance.core.errors import (
    InvalidRequestError,
    RequestCancelledError,
    RequestTimeoutError,
    TooLargeError,
)
from appliance.core.units import MB
from appliance.store.config import Configuration

Shape = TypeVar("Shape")

# Half a minute of sound.
_LARGEST_PART = 1 * MB


class Connection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, config: Configuration
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._config = config
        self._received = 0
        self._first_byte = b""

    async def has_news(self, *, within: float) -> bool:
        """Whether `receive` has something to begin on, if only that the client has hung up."""
        try:
            async with asyncio.timeout(within):
                self._first_byte = await self._reader.read(1)
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    async def receive(self, *, patiently: bool = False) -> Event:
        """`patiently` is for text that a model has yet to write."""
        await asyncio.sleep(0)  # Or a flood of events that have arrived would hold the loop.
        seconds = None if patiently else self._config.current.upload_seconds
        try:
            async with asyncio.timeout(seconds):
                event = await async_read_event(cast(asyncio.StreamReader, self))
        except TimeoutError:
            raise RequestTimeoutError(
                f"No event came for {seconds} s. Check the connection, or raise the limit: "
                "rockling config upload_seconds=N"
            ) from None
        except (OSError, asyncio.IncompleteReadError):
            raise _hung_up() from None
        except (AttributeError, KeyError, TypeError, RecursionError):  # JSON of another shape.
            event = None
        if event is None or not isinstance(event.type, str):
            raise InvalidRequestError(
                "That is not a Wyoming event, which begins with a line of JSON that names its "
                "`type`. OpenAI's audio routes are on Rockling's HTTP port."
            )
        return event

    async def send(self, message: Eventable) -> None:
        if self._writer.is_closing():
            raise _hung_up()
        try:
            await async_write_event(message.event(), self._writer)
        except OSError:
            raise _hung_up() from None

    # The package reads through these two.

    async def readline(self) -> bytes:
        line, self._first_byte = self._first_byte + await self._reader.readline(), b""
        if not line:
            raise _hung_up()
        self._count(len(line))
        return line

    async def readexactly(self, size: int) -> bytes:
        if size > _LARGEST_PART:
            raise TooLargeError("An event is larger than 1 MB. Send it in smaller chunks.")
        self._count(size)
        return await self._reader.readexactly(size)

    def _count(self, size: int) -> None:
        self._received += size
        if self._received > (limit := self._config.current.max_body_mb) * MB:
            raise TooLargeError(
                f"This connection has sent more than {limit} MB. Send less, or raise the limit: "
                "rockling config max_body_mb=N"
            )


def data_of(event: Event, shape: type[Shape]) -> Shape:
    try:  # By way of JSON, which refuses the half characters that no worker could be sent.
        return msgspec.json.decode(msgspec.json.encode(event.data or {}), type=shape)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        reason = str(error)[:200]
        raise InvalidRequestError(f"The event `{event.type}` is not valid: {reason}.") from None


def _hung_up() -> RequestCancelledError:
    return RequestCancelledError("The client hung up.")
