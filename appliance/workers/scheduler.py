"""Which models are loaded. It hears events and decides; processes are `Effects`' business.

Tickets are served by their standing. While one waits for memory, those behind it wait too, unless
their model is pinned: otherwise a busy model would never fall idle to make room.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from appliance.core.errors import BusyError, NoMemoryError, RocklingError
from appliance.core.units import format_size
from appliance.engines.priority import JobRank, pass_time, sort_key
from appliance.workers.health import Backoff
from appliance.workers.plans import Plan


@dataclass(eq=False)
class Ticket:
    """One request's claim on a loaded model."""

    plan: Plan
    keep_alive: float | None
    rank: JobRank
    seats: int = 1


@dataclass(eq=False)
class WorkerState:
    """One worker process, from its start to its exit."""

    plan: Plan
    last_used: float
    # From the last request that named one, so that a bystander does not undo an app's choice.
    keep_alive: float | None = None
    state: Literal["loading", "ready", "stopping"] = "loading"
    tickets: set[Ticket] = field(default_factory=set)
    # Takes no new tickets, and stops when the last has gone.
    retiring: bool = False


class Effects(Protocol):
    """None of these may call back into the scheduler before returning."""

    def budget(self) -> int:
        """Memory that all models together may use right now."""

    def start(self, resident: WorkerState) -> None: ...

    def stop(self, resident: WorkerState) -> None: ...

    def grant(self, ticket: Ticket, resident: WorkerState) -> None: ...

    def refuse(self, ticket: Ticket, error: RocklingError) -> None: ...


class Scheduler:
    def __init__(self, effects: Effects, clock: Callable[[], float]) -> None:
        self.residents: dict[str, WorkerState] = {}
        self.pinned: set[str] = set()
        self.keep_alive: dict[str, float] = {}
        self.backoff = Backoff(clock)
        self._effects = effects
        self._clock = clock
        self._queue: list[Ticket] = []
        self._counted_until = clock()

    @property
    def waiting(self) -> int:
        """Replies that have no seat in a worker yet."""
        rank = (
            sum(ticket.seats for ticket in resident.tickets) - resident.plan.load.options.parallel
            for resident in self.residents.values()
        )
        return sum(ticket.seats for ticket in self._queue) + sum(max(0, n) for n in rank)

    def seconds_left(self, resident: WorkerState) -> float:
        if resident.plan.model in self.pinned:
            return math.inf
        idle = 0 if resident.tickets else self._clock() - resident.last_used
        usual = self.keep_alive.get(resident.plan.model, 0)
        return (usual if resident.keep_alive is None else resident.keep_alive) - idle

    def submit(self, ticket: Ticket, max_waiting: int) -> None:
        if self.waiting >= max_waiting:
            message = (
                f"{max_waiting} requests are waiting already. Try again shortly, or raise the "
                "limit: rockling config max_waiting=N"
            )
            self._effects.refuse(ticket, BusyError(message, retry_after=5))
            return
        self._count_time()
        self._queue.append(ticket)
        self.settle()

    def release(self, ticket: Ticket) -> None:
        """The request has ended, wherever it had got to."""
        self._count_time()
        if ticket in self._queue:
            self._queue.remove(ticket)
        resident = self.residents.get(ticket.plan.model)
        if resident and ticket in resident.tickets:
            resident.tickets.remove(ticket)
            resident.last_used = self._clock()
        self.settle()

    def retire(self, model: str) -> None:
        if resident := self.residents.get(model):
            resident.retiring = True
            self.settle()

    def loaded(self, resident: WorkerState) -> None:
        if resident.state == "loading":
            resident.state, resident.last_used = "ready", self._clock()
            for ticket in resident.tickets:
                self._effects.grant(ticket, resident)
        self.settle()

    def exited(self, resident: WorkerState, error: RocklingError) -> None:
        """Tickets that were granted hear of `error` from the worker itself."""
        del self.residents[resident.plan.model]
        if resident.state != "stopping":
            self.backoff.failed(resident.plan, error)
        if resident.state == "loading":
            for ticket in resident.tickets:
                self._effects.refuse(ticket, error)
        self.settle()

    def settle(self) -> None:
        """Do whatever is possible now. Call it also when time has passed."""
        self._count_time()
        held = False
        for ticket in sorted(self._queue, key=lambda ticket: sort_key(ticket.rank)):
            resident = self.residents.get(ticket.plan.model)
            if resident is None:
                held = held or not self._load(ticket)
            elif resident.plan != ticket.plan:
                resident.retiring = True
            elif not resident.retiring and (not held or resident.plan.model in self.pinned):
                self._attach(ticket, resident)
        for resident in self.residents.values():
            expired = resident.state == "ready" and self.seconds_left(resident) <= 0
            if not resident.tickets and (resident.retiring or expired):
                self._stop(resident)

    def _count_time(self) -> None:
        now = self._clock()
        seconds, self._counted_until = now - self._counted_until, now
        served = [t.rank for resident in self.residents.values() for t in resident.tickets]
        pass_time((ticket.rank for ticket in self._queue), served, seconds)

    def _load(self, ticket: Ticket) -> bool:
        """Start the ticket's model or refuse it. False if it has to wait for memory."""
        plan, budget = ticket.plan, self._effects.budget()
        if refusal := self.backoff.refusal(plan) or self._never_fits(plan, budget):
            self._queue.remove(ticket)
            self._effects.refuse(ticket, refusal)
            return True
        if sum(other.plan.memory for other in self.residents.values()) + plan.memory > budget:
            self.make_room(budget - plan.memory)
            return False
        resident = self.residents[plan.model] = WorkerState(plan, self._clock())
        self._effects.start(resident)
        self._attach(ticket, resident)
        return True

    def _never_fits(self, plan: Plan, budget: int) -> NoMemoryError | None:
        pinned = [r for r in self._staying() if r.plan.model in self.pinned]
        room = max(0, budget - sum(resident.plan.memory for resident in pinned))
        if plan.memory <= room:
            return None
        beside = f" beside the pinned {', '.join(r.plan.model for r in pinned)}" if pinned else ""
        return NoMemoryError(
            f"{plan.model} needs {format_size(plan.memory)} of memory, and {format_size(room)} "
            f"can be had{beside}. Use a smaller model or quantisation, or lower its context: "
            f"rockling set {plan.model} context=N. `memory_limit_mb`, if set, also bounds this."
        )

    def make_room(self, allowed: int) -> None:
        """Unload idle models, least recently used first, once that is enough."""
        excess = sum(resident.plan.memory for resident in self._staying()) - allowed
        idle = [r for r in self._staying() if not r.tickets and r.plan.model not in self.pinned]
        if sum(resident.plan.memory for resident in idle) < excess:
            return
        for resident in sorted(idle, key=lambda resident: resident.last_used):
            if excess > 0:
                excess -= resident.plan.memory
                self._stop(resident)

    def _staying(self) -> list[WorkerState]:
        return [resident for resident in self.residents.values() if not resident.retiring]

    def _attach(self, ticket: Ticket, resident: WorkerState) -> None:
        self._queue.remove(ticket)
        resident.tickets.add(ticket)
        if ticket.keep_alive is not None:
            resident.keep_alive = ticket.keep_alive
        if resident.state == "ready":
            self._effects.grant(ticket, resident)

    def _stop(self, resident: WorkerState) -> None:
        if resident.state != "stopping":
            resident.state, resident.retiring = "stopping", True
            self._effects.stop(resident)
