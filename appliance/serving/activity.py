"""The requests under way: their timings, and stopping one by its id. No prompt text comes here."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from appliance.errors import RocklingError
from appliance.events import Usage


@dataclass(eq=False)
class Record:
    id: str
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    outcome: str | None = None
    # What the caller should know although it got an answer, for response headers and the log.
    notices: dict[str, str] = field(default_factory=dict)
    arrived: float = field(default_factory=time.monotonic)
    # Seconds after it arrived.
    started: float | None = None
    first_token: float | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self.arrived


class Activity:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self._deadlines: dict[str, asyncio.Timeout] = {}
        self._interruptions: dict[str, RocklingError] = {}

    @asynccontextmanager
    async def track(self, record: Record) -> AsyncIterator[None]:
        """Run the block so that `interrupt` can raise an error in it, wherever it is waiting."""
        self.records[record.id] = record
        try:
            async with asyncio.timeout(None) as self._deadlines[record.id]:
                yield
        except TimeoutError:
            if record.id not in self._interruptions:
                raise
            raise self._interruptions[record.id] from None
        finally:
            del self.records[record.id], self._deadlines[record.id]
            self._interruptions.pop(record.id, None)

    def interrupt(self, request_id: str, error: RocklingError) -> bool:
        if request_id not in self.records:
            return False
        if request_id not in self._interruptions:
            self._interruptions[request_id] = error
            self._deadlines[request_id].reschedule(0)
        return True
