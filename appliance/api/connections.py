"""Uvicorn's connection, with the limits that it lacks: on heads, on time and on their number."""

import asyncio
import time
from typing import Any, cast

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from appliance.api.errors import error_body
from appliance.core.errors import HeadTooLargeError, RequestTimeoutError, RocklingError
from appliance.core.units import format_size
from appliance.store.config import Configuration

_LARGEST_HEAD = 32_000
_MOST_HEADERS = 128
_MOST_PIPELINED = 4
# Beside those that `max_waiting` allows.
_MOST_CONNECTIONS = 512


class Connection(HttpToolsProtocol):
    """Follows uvicorn's internals, which tests/api/test_connections.py checks on an upgrade."""

    def __init__(self, settings: Configuration, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.url = b""
        self._settings = settings
        self._last_received = time.monotonic()
        self._head_size = 0
        self._in_head = self._in_body = self._discarding = False
        self._deadline: asyncio.TimerHandle | None = None
        self._write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_protocol(cast(asyncio.BaseProtocol, _SmallReads(self)))
        self._expect_within(self._settings.current.upload_seconds)
        if len(self.connections) > _MOST_CONNECTIONS + self._settings.current.max_waiting:
            self._drop_longest_silent()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel(self._deadline)
        _cancel(self._write_deadline)

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._last_received = time.monotonic()
        self._head_size += len(data)  # Trailers count too: the parser gathers them likewise.
        super().data_received(data)
        if self._head_size > _LARGEST_HEAD:
            self._refuse(_head_too_large())

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head = True
        self._expect_within(self._settings.current.upload_seconds)
        if len(self.pipeline) >= _MOST_PIPELINED:
            self._stop_reading()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) < _MOST_HEADERS:
            super().on_header(name, value)
        else:
            self._refuse(_head_too_large())

    def on_headers_complete(self) -> None:
        if not self._discarding:
            super().on_headers_complete()
            self.cycle.transport = cast(asyncio.Transport, _LingeringTransport(self))
            self._in_head, self._in_body, self._head_size = False, True, 0
            _cancel(self._deadline)  # The body's is up to the route that reads it.

    def on_body(self, body: bytes) -> None:
        if not self._discarding:
            super().on_body(body)
            self._head_size = 0
            if self.cycle.response_complete:  # Most clients read a refusal only after sending all.
                self._expect_within(self.timeout_keep_alive)

    def on_message_complete(self) -> None:
        if not self._discarding:
            super().on_message_complete()
            self._in_body, self._head_size = False, 0

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._is_answering:
            self.cycle.body.clear()
            if not (self._in_head or self._discarding or self.transport.is_closing()):
                self._expect_within(self.timeout_keep_alive)  # Any byte would stop uvicorn's own.

    def pause_writing(self) -> None:
        """A client that has stopped reading would hold its model and its memory for ever."""
        super().pause_writing()
        seconds = self._settings.current.stall_seconds
        self._write_deadline = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._write_deadline)

    def close_lingering(self) -> None:
        """Closing on a client that still sends would reset it, and it would miss the reply."""
        if self.transport.is_closing() or not (self._in_head or self._in_body):
            self.transport.close()
            return
        self._discarding = True
        self.transport.write_eof()
        _cancel(self._deadline)
        seconds = self._settings.current.upload_seconds
        self._deadline = self.loop.call_later(seconds, self.transport.abort)

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _drop_longest_silent(self) -> None:
        """Never one whose request has arrived and is being answered."""
        connections = cast(set[Connection], self.connections)
        awaited = (it for it in connections if it._in_body or not it._is_answering)
        dropped = min(awaited, key=lambda it: it._last_received)
        connections.discard(dropped)
        dropped.transport.abort()

    def _expect_within(self, seconds: float) -> None:
        if not self._discarding:
            _cancel(self._deadline)
            self._deadline = self.loop.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        if self._in_head:
            self._refuse(
                RequestTimeoutError(
                    f"The request's headers took over {self._settings.current.upload_seconds} s. "
                    "Check the connection, or raise the limit: rockling config upload_seconds=N"
                )
            )
        else:
            self.transport.close()

    def _refuse(self, error: RocklingError) -> None:
        if self._discarding or self.transport.is_closing():
            return
        if self._is_answering:
            self._stop_reading()
            return
        body = msgspec.json.encode(error_body(self.url.decode("latin-1"), error))
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[error.status] + head % len(body) + body)
        self.close_lingering()

    def _stop_reading(self) -> None:
        """The requests that have arrived are answered, and then the connection closes."""
        self._discarding, self.cycle.keep_alive = True, False


class _SmallReads:
    """uvloop would read 256 kB from every connection before any route has had a say."""

    _buffer = memoryview(bytearray(2**15))

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def get_buffer(self, _hint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, size: int) -> None:
        self._connection.data_received(bytes(self._buffer[:size]))


class _LingeringTransport:
    """As much of a transport as uvicorn uses for a reply."""

    def __init__(self, connection: Connection) -> None:
        self.write = connection.transport.write
        self.is_closing = connection.transport.is_closing
        self.close = connection.close_lingering


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()


def _head_too_large() -> HeadTooLargeError:
    return HeadTooLargeError(
        f"The request has over {_MOST_HEADERS} headers, or over {format_size(_LARGEST_HEAD)} of "
        "them. Send fewer; in a browser, clear this site's cookies."
    )
