"""Requests under way: what is known of each, and stopping one."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from appliance.core.errors import Canceller, RequestCancelledError, RocklingError
from appliance.core.events import Usage
from appliance.models.model import Model
from appliance.serving.recorder import Transcript
from appliance.settings.model import Priority

# With fewer tokens than these, a speed would measure little but overheads.
_ENOUGH_READ, _ENOUGH_WRITTEN = 32, 8
_LONGEST_NAME = 128
_PRODUCT = re.compile(r"[A-Za-z][A-Za-z0-9 ._-]{0,31}")


@dataclass(eq=False)
class RequestStats:
    id: str
    route: str = ""
    address: str = ""
    user_agent: str = ""
    via: str = ""
    # The model's name as the caller spelt it, and the model that it came to.
    asked_for: str | None = None
    model: str | None = None
    # What ran it, and how many replies it asked for.
    engine: str | None = None
    file_stamp: str = ""
    choices: int = 1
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
    ended: float | None = None
    # Why the prompt cache could not help, as a sentence for the owner.
    cache_hint: str | None = None
    # The names of the needless arguments that were taken out of its tool calls.
    dropped_arguments: set[str] = field(default_factory=set)
    # The names of the tools that it may call, has called, and brings the results of.
    tools_offered: list[str] = field(default_factory=list)
    tools_called: list[str] = field(default_factory=list)
    tool_results: list[str] = field(default_factory=list)
    # How many tokens of its prompt are still to be read, as the worker last said.
    count_unread: Callable[[], int | None] = lambda: None
    # Only while the owner records.
    transcript: Transcript | None = None
    # False for a request that only waits, such as one that follows a download.
    computes: bool = True

    def asks_for(self, name: object) -> None:
        """`name` is whatever the caller sent."""
        self.asked_for = name[:_LONGEST_NAME] if name and isinstance(name, str) else None

    def begin_on(self, model: Model, *, stands_in: bool) -> None:
        """Forgets what an earlier model has done for it."""
        self.model, self.notices = model.name, {"failover": model.name} if stands_in else {}
        self.usage, self.started, self.first_token = Usage(), None, None
        if self.priority == "normal":  # Or the key has spoken.
            self.priority = model.settings.residency.priority

    def runs_on(self, engine: str, file_stamp: str, choices: int) -> None:
        self.engine, self.file_stamp, self.choices = engine, file_stamp, choices

    @property
    def age(self) -> float:
        return self.ended or time.monotonic() - self.arrived

    @property
    def app(self) -> str:
        product = _PRODUCT.match(self.user_agent)
        name = product[0].strip() if product else self.address
        return self.key or ("Browser" if name == "Mozilla" else name)

    @property
    def reading_speed(self) -> float | None:
        tokens = self.usage.prompt_tokens - self.usage.cached_tokens
        if self.started is None or tokens < _ENOUGH_READ:
            return None
        return _speed(tokens, (self.first_token or self.age) - self.started)

    @property
    def writing_speed(self) -> float | None:
        if self.first_token is None or self.usage.completion_tokens < _ENOUGH_WRITTEN:
            return None
        return _speed(self.usage.completion_tokens - 1, self.age - self.first_token)


def _speed(tokens: int, seconds: float) -> float | None:
    return round(tokens / seconds, 1) if seconds > 0 else None


class Ended(NamedTuple):
    stats: RequestStats
    error: RocklingError | None
    cancelled_by: Canceller | None = None


class RequestTracker:
    def __init__(self) -> None:
        self.active: dict[str, RequestStats] = {}
        self.on_work: Callable[[], None] = lambda: None
        self.on_end: list[Callable[[Ended], None]] = []
        # Hears of each reply that had the machine to itself, and so shows its model's speed.
        self.on_undisturbed: Callable[[RequestStats], None] = lambda _: None
        self._last_ended = self._last_work_ended = -math.inf
        self._deadlines: dict[str, asyncio.Timeout] = {}
        self._interruptions: dict[str, tuple[RocklingError, Canceller]] = {}

    @property
    def busy(self) -> bool:
        return any(stats.computes for stats in self.active.values())

    @property
    def idle_seconds(self) -> float:
        return 0 if self.busy else time.monotonic() - self._last_ended

    @asynccontextmanager
    async def track(self, stats: RequestStats) -> AsyncIterator[None]:
        """Run the block so that `interrupt` can raise an error in it, wherever it is waiting."""
        self.active[stats.id] = stats
        if stats.computes:
            self.on_work()
        ended = Ended(stats, RocklingError(f"Rockling met a bug. See its log for {stats.id}."))
        try:
            async with asyncio.timeout(None) as self._deadlines[stats.id]:
                yield
            ended = Ended(stats, None)
        except TimeoutError:
            if stats.id not in self._interruptions:
                raise
            ended = Ended(stats, *self._interruptions[stats.id])
            raise self._interruptions[stats.id][0] from None
        except RocklingError as error:
            ended = Ended(stats, error, "app" if isinstance(error, RequestCancelledError) else None)
            raise
        except asyncio.CancelledError:
            ended = Ended(stats, RequestCancelledError("Rockling broke it off."), "rockling")
            raise
        finally:
            del self.active[stats.id], self._deadlines[stats.id]
            self._interruptions.pop(stats.id, None)
            self._report(ended)
            del ended  # Its error's traceback holds this frame, and so the request's body.

    def running_and_waiting(self) -> tuple[int, int]:
        running = sum(stats.started is not None for stats in self.active.values())
        return running, len(self.active) - running

    def interrupt(self, request_id: str, error: RocklingError, *, by: Canceller) -> bool:
        if request_id not in self.active:
            return False
        if request_id not in self._interruptions:
            self._interruptions[request_id] = error, by
            self._deadlines[request_id].reschedule(0)
        return True

    def _report(self, ended: Ended) -> None:
        stats = ended.stats
        stats.ended, self._last_ended = stats.age, time.monotonic()
        for listener in self.on_end:
            listener(ended)
        if stats.started is None:
            return
        running, _ = self.running_and_waiting()
        alone = not running and self._last_work_ended <= stats.arrived + stats.started
        self._last_work_ended = stats.arrived + stats.ended
        if alone and stats.choices == 1 and not ended.error:
            self.on_undisturbed(stats)
