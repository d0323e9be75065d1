"""The memory that all request bodies share, from their first byte until their reply has left."""

import asyncio
import ctypes
import gc
import re
from typing import Any, cast

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from appliance.core.errors import BusyError, TooLargeError
from appliance.core.units import MB, format_size
from appliance.settings.appliance import Config
from appliance.store.config import Configuration

BUDGET = "rockling.budget"

_MOST_WAITING = 64
_RETRY_SECONDS = 10
_COLLECT_AFTER = 16 * MB
_LARGE_REPLY = 2**16
_REMEDY = "raise the limit, which follows that of one body: rockling config max_body_mb=N"
_M_MMAP_THRESHOLD = -3
_libc = ctypes.CDLL(None)

# Text is held as it came, as translated, and twice while it is framed for a child.
_PER_BYTE = 5
# One emoji makes Python keep four bytes for every character of its string.
_MORE_PER_WIDE_BYTE = 5
_PER_MARK = 100
# Each value has one at least. A call's arguments are JSON inside a string, and may escape theirs.
_MARKS = (b"{", b"[", b",", b":", b'"', b"\\u002", b"\\u005", b"\\u007")
# Prose or base64, up to its next quote: neither structure nor arguments can begin like this.
_LONG_TEXT = re.compile(rb'"(?<!\\")[\w/][^"]{1000,}+')
_NOT_ASCII = re.compile(rb"[\0\x80-\xff]")
# .NET and Gson also escape ASCII, such as the + and = of base64.
_WIDE_ESCAPE = re.compile(rb"\\u(?!00[0-7])")


class MemoryPool:
    """Bytes that requests claim. Whichever fits goes first, so small ones overtake large ones."""

    def __init__(self, config: Configuration, bodies: float, purpose: str) -> None:
        self._config = config
        self._bodies = bodies
        self._purpose = purpose
        self._claims: dict[int, int] = {}
        self._waiting: set[int] = set()
        self._released = asyncio.Event()

    @property
    def _capacity(self) -> int:
        return int(self._bodies * max(self._config.current.max_body_mb, Config().max_body_mb) * MB)

    @property
    def _reserve(self) -> int:
        return self._capacity // 16

    async def claim(self, scope: Scope, size: int) -> None:
        """Raise a request's claim to `size`."""
        if size > (most := self._capacity - self._reserve):
            raise TooLargeError(
                f"The body would take {format_size(size)} of memory once decoded, and the limit "
                f"is {format_size(most)}. Send fewer values or less text, or {_REMEDY}"
            )
        held = self.held(scope)
        if size <= held:
            return
        if not self._fits(size, held):
            await self._wait_for(scope, size, held)
        self._claims[id(scope)] = size

    def held(self, scope: Scope) -> int:
        return self._claims.get(id(scope), 0)

    def release(self, scope: Scope) -> None:
        if self._claims.pop(id(scope), 0):
            self._released.set()

    def _fits(self, size: int, held: int) -> bool:
        """Each leaves room for smaller ones, so that a voice command always finds some."""
        free = self._capacity - sum(self._claims.values()) + held
        return free - size >= min(2 * size, self._reserve)

    async def _wait_for(self, scope: Scope, size: int, held: int) -> None:
        # Two that each hold a part could be waiting for one another.
        may_deadlock = held and not self._waiting.isdisjoint(self._claims)
        if may_deadlock or len(self._waiting) >= _MOST_WAITING:
            raise self._busy()
        self._waiting.add(id(scope))
        try:
            async with asyncio.timeout(self._config.current.upload_seconds):
                while not self._fits(size, held):
                    self._released.clear()
                    await self._released.wait()
        except TimeoutError:
            raise self._busy() from None
        finally:
            self._waiting.remove(id(scope))

    def _busy(self) -> BusyError:
        return BusyError(
            f"Other requests fill the {format_size(self._capacity)} for {self._purpose}. "
            f"Try again shortly, or {_REMEDY}",
            retry_after=_RETRY_SECONDS,
        )


class BodyMemory:
    """In two parts, since what a body takes once decoded is known only when it has arrived."""

    def __init__(self, config: Configuration) -> None:
        self.arriving = MemoryPool(config, 1.5, "bodies that are arriving")
        self.decoded = MemoryPool(config, 6, "bodies that are being answered")
        self._uncollected = 0
        # Left to itself, glibc moves blocks of up to 32 MB to its heaps, which rarely shrink.
        if hasattr(_libc, "mallopt"):
            _libc.mallopt(_M_MMAP_THRESHOLD, 2**20)

    async def release(self, scope: Scope) -> None:
        self._uncollected += self.arriving.held(scope) + self.decoded.held(scope)
        try:
            if self._uncollected >= _COLLECT_AFTER:
                self._uncollected = 0
                await asyncio.sleep(0)  # The request's cancelled tasks let go of it.
                gc.collect()  # An error and its traceback form a cycle, which holds the body.
                if hasattr(_libc, "malloc_trim"):
                    _libc.malloc_trim(0)
        finally:
            self.arriving.release(scope)
            self.decoded.release(scope)


def with_budget(app: ASGIApp, budget: BodyMemory) -> ASGIApp:
    async def budgeted(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_flush(message: Message) -> None:
            """A reply may repeat its request, so the claim lasts until the client has read it."""
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last and len(body := cast(dict[str, bytes], message)["body"]) > _LARGE_REPLY:
                await send({"type": "http.response.body", "body": body, "more_body": True})
                message = {"type": "http.response.body", "body": b"", "more_body": False}
            await send(message)

        cast(dict[str, Any], scope)[BUDGET] = budget
        try:
            await app(scope, receive, send_and_flush)
        finally:
            await budget.release(scope)

    return budgeted


def decoded_size(body: bytearray) -> int:
    """How much memory a JSON body will take at most, told without decoding or copying it."""
    is_ascii = body.isascii() and b"\0" not in body  # UTF-16 is full of zeros.
    wide = 0 if is_ascii and not _WIDE_ESCAPE.search(body) else len(body)
    marks = end = 0
    for text in _LONG_TEXT.finditer(body):
        start = text.start() + 1
        marks += _count_marks(body, end, start)
        end = text.end()
        if wide and _is_whole_ascii_string(body, start, end):
            wide -= end - start
    marks += _count_marks(body, end, len(body))
    return len(body) * _PER_BYTE + wide * _MORE_PER_WIDE_BYTE + marks * _PER_MARK


def _count_marks(body: bytearray, start: int, end: int) -> int:
    return sum(body.count(mark, start, end) for mark in _MARKS)


def _is_whole_ascii_string(body: bytearray, start: int, end: int) -> bool:
    goes_on = body.endswith(b"\\", start, end)
    return not (
        goes_on or _WIDE_ESCAPE.search(body, start, end) or _NOT_ASCII.search(body, start, end)
    )
