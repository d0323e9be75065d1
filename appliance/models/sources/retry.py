"""The one way in which listings and files are tried again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from appliance.core.errors import SourceError
from appliance.core.units import format_duration

T = TypeVar("T")


class RetryPolicy(msgspec.Struct, frozen=True):
    """All in seconds."""

    connect: float
    # How long a connection may stay silent.
    stall: float
    # The wait before each retry.
    delays: tuple[float, ...]
    # No retry starts later than this after the last progress.
    patience: float


# Somebody is waiting to hear whether the model exists.
INTERACTIVE = RetryPolicy(connect=6, stall=15, delays=(0.5, 1, 2), patience=10)
# Nobody is watching, and the router may be restarting.
BACKGROUND = RetryPolicy(connect=15, stall=30, delays=(1, 2, 4, 8, 15, *[30] * 28), patience=900)


class TransientError(Exception):
    """A failure that may go away by itself. Its text is a sentence without the full stop."""

    def __init__(self, cause: str, remedy: str = "Try again later.", wait: float = 0) -> None:
        super().__init__(cause)
        self.remedy = remedy
        self.wait = wait


class Retrier:
    def __init__(self, policy: RetryPolicy, on_retry: Callable[[str], None] | None = None) -> None:
        self._policy = policy
        self._on_retry = on_retry
        self.reset()

    def reset(self) -> None:
        """Forgive the failures so far, because the work has moved on."""
        self._failures = 0
        self._deadline = time.monotonic() + self._policy.patience

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except TransientError as error:
                delay = self._delay_after(error)
                if self._on_retry:
                    self._on_retry(f"{error}; trying again in {format_duration(delay)}.")
            await asyncio.sleep(delay)

    def _delay_after(self, error: TransientError) -> float:
        if self._failures < len(self._policy.delays):
            delay = max(self._policy.delays[self._failures], error.wait)
            if time.monotonic() + delay <= self._deadline:
                self._failures += 1
                return delay
        raise SourceError(f"{error}. {error.remedy}") from None
