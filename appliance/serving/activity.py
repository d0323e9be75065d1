"""The requests under way: their timings, and stopping one by its id. No prompt text comes here."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from appliance.errors import RequestCancelledError, RocklingError
from appliance.events import Usage
from appliance.serving.totals import Totals
from appliance.settings.model import Priority

# Models come and go while the daemon runs for months. Those beyond this many share one total.
_MOST_MODELS_COUNTED = 64


@dataclass(eq=False)
class Record:
    id: str
    model: str | None = None
    # The name of the caller's key, and the priority that the owner gave it.
    key: str | None = None
    priority: Priority = "normal"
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
        self.totals: dict[str, Totals] = {}
        self.on_work: Callable[[], None] = lambda: None
        self._deadlines: dict[str, asyncio.Timeout] = {}
        self._interruptions: dict[str, RocklingError] = {}

    @asynccontextmanager
    async def track(self, record: Record) -> AsyncIterator[None]:
        """Run the block so that `interrupt` can raise an error in it, wherever it is waiting."""
        self.records[record.id] = record
        self.on_work()
        outcome = RocklingError.code
        try:
            async with self._interruptible(record.id):
                yield
            outcome = "ok"
        except RocklingError as error:
            outcome = error.code
            raise
        except asyncio.CancelledError:
            outcome = RequestCancelledError.code
            raise
        finally:
            del self.records[record.id]
            self._count(record, outcome)

    def running_and_waiting(self) -> tuple[int, int]:
        running = sum(record.started is not None for record in self.records.values())
        return running, len(self.records) - running

    def interrupt(self, request_id: str, error: RocklingError) -> bool:
        if request_id not in self.records:
            return False
        if request_id not in self._interruptions:
            self._interruptions[request_id] = error
            self._deadlines[request_id].reschedule(0)
        return True

    @asynccontextmanager
    async def _interruptible(self, request_id: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as self._deadlines[request_id]:
                yield
        except TimeoutError:
            if request_id not in self._interruptions:
                raise
            raise self._interruptions[request_id] from None
        finally:
            del self._deadlines[request_id]
            self._interruptions.pop(request_id, None)

    def _count(self, record: Record, outcome: str) -> None:
        """`record.model` is a name from the library, never one that a caller made up."""
        model = record.model or ""
        if model not in self.totals and len(self.totals) >= _MOST_MODELS_COUNTED:
            model = ""
        totals = self.totals.setdefault(model, Totals())
        totals.outcomes[outcome] += 1
        totals.add_usage(record.usage)
        totals.wait.add(record.started)
        totals.first_token.add(record.first_token)
        totals.duration.add(record.age)
