"""Which workers run. It hears events and decides; processes are `Effects`' business.

Tickets are served by their rank. While one waits for memory, those behind it wait too, or a busy
worker would never fall idle to make room. Only those pass that cannot prolong its wait.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from appliance.core.errors import BusyError, NoMemoryError, RocklingError, UnavailableError
from appliance.core.units import format_size
from appliance.engines.priority import ALIKE, JobRank, pass_time, sort_key
from appliance.workers.health import Health
from appliance.workers.plans import Plan


class PlanChangedError(UnavailableError):
    """The model was changed or removed before the ticket had a worker. Plan again."""


@dataclass(eq=False)
class Ticket:
    """One request's claim on a worker."""

    plan: Plan
    keep_alive: float | None
    # With its work in seconds.
    rank: JobRank
    seats: int = 1
    # It is here only because the model's usual engine lacks something that it needs.
    auxiliary: bool = False
    # The time that it counts as a use, if not that of its end.
    used_at: float | None = None


@dataclass
class Use:
    """One model's hold on a worker."""

    last_used: float
    # From the last request that named one, so that a bystander does not undo an app's choice.
    keep_alive: float | None = None
    # All its tickets have been so. A pin holds only the model's main worker.
    auxiliary: bool = True


@dataclass(eq=False)
class WorkerState:
    """One worker process, from its start to its exit."""

    plan: Plan
    state: Literal["loading", "ready", "stopping"] = "loading"
    # By the model's name. Never empty.
    uses: dict[str, Use] = field(default_factory=dict)
    tickets: set[Ticket] = field(default_factory=set)
    # Takes no new tickets, and stops when the last has gone.
    retiring: bool = False


class Effects(Protocol):
    """None of these may call back into the scheduler before returning."""

    def budget(self) -> int:
        """Memory that all workers together may use right now."""

    def longest_job(self, worker: WorkerState) -> float:
        """The seconds that it has left, as last reported."""

    def start(self, worker: WorkerState) -> None: ...

    def stop(self, worker: WorkerState) -> None: ...

    def grant(self, ticket: Ticket, worker: WorkerState) -> None: ...

    def refuse(self, ticket: Ticket, error: RocklingError) -> None: ...


class Scheduler:
    def __init__(self, effects: Effects, clock: Callable[[], float]) -> None:
        self.workers: dict[Plan, WorkerState] = {}
        self.health = Health(clock)
        # The models' own settings, by name.
        self.pinned: set[str] = set()
        self.keep_alive: dict[str, float] = {}
        self._effects = effects
        self._clock = clock
        self._queue: list[Ticket] = []
        self._counted_until = clock()

    @property
    def waiting(self) -> int:
        """Replies that have no seat in a worker yet."""
        standing = (
            sum(ticket.seats for ticket in worker.tickets) - worker.plan.load.options.parallel
            for worker in self.workers.values()
        )
        return sum(ticket.seats for ticket in self._queue) + sum(max(0, n) for n in standing)

    def is_pinned(self, worker: WorkerState, model: str) -> bool:
        return model in self.pinned and not worker.uses[model].auxiliary

    def seconds_left(self, worker: WorkerState, model: str) -> float:
        if self.is_pinned(worker, model):
            return math.inf
        use, busy = worker.uses[model], any(it.plan.model == model for it in worker.tickets)
        allowed = self.keep_alive.get(model, 0) if use.keep_alive is None else use.keep_alive
        return allowed - (0 if busy else self._clock() - use.last_used)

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
        worker = self.workers.get(ticket.plan)
        if worker and ticket in worker.tickets:
            worker.tickets.remove(ticket)
            if use := worker.uses.get(ticket.plan.model):
                use.last_used = max(use.last_used, ticket.used_at or self._clock())
        self.settle()

    def unload(self, model: str) -> None:
        for worker in self.workers.values():
            self._drop_use(worker, model)
        self.settle()

    def follow(self, plans: Mapping[str, Collection[Plan]]) -> None:
        """Give up all that is not among each model's present `plans`."""
        self.health.keep_only({plan for each in plans.values() for plan in each})
        for ticket in list(self._queue):
            if ticket.plan not in plans.get(ticket.plan.model, ()):
                self._refuse(ticket, PlanChangedError(f"{ticket.plan.model} has been changed."))
        for worker in self.workers.values():
            for model in list(worker.uses):
                if worker.plan not in plans.get(model, ()):
                    self._drop_use(worker, model)
        self.settle()

    def loaded(self, worker: WorkerState) -> None:
        if worker.state == "loading":
            worker.state = "ready"
            for model in worker.uses.keys() - {ticket.plan.model for ticket in worker.tickets}:
                worker.uses[model].last_used = self._clock()  # Its caller gave up, and may return.
            for ticket in worker.tickets:
                self._grant(ticket, worker)
        self.settle()

    def exited(self, worker: WorkerState, error: RocklingError) -> None:
        """Tickets that were granted hear of `error` from the worker itself."""
        del self.workers[worker.plan]
        if worker.state != "stopping":
            self.health.note(worker.plan, error, worker_failed=True)
        if worker.state == "loading":
            for ticket in worker.tickets:
                self._effects.refuse(ticket, error)
        self.settle()

    def settle(self) -> None:
        """Do whatever is possible now. Call it also when time has passed."""
        self._count_time()
        blocked: Ticket | None = None
        for ticket in sorted(self._queue, key=lambda ticket: sort_key(ticket.rank)):
            if worker := self.workers.get(ticket.plan):
                if not worker.retiring and (not blocked or self._may_pass(ticket, blocked, worker)):
                    self._attach(ticket, worker)
            elif not (blocked or self._awaits_predecessor(ticket) or self._load(ticket)):
                blocked = ticket
        for worker in self.workers.values():
            if worker.state == "ready" and not worker.tickets:
                for model in [it for it in worker.uses if self.seconds_left(worker, it) <= 0]:
                    self._drop_use(worker, model)
            if worker.retiring and not worker.tickets:
                self._stop(worker)

    def make_room(self, allowed: int) -> None:
        """Stop idle workers, least recently used first, once that is enough."""
        excess = sum(worker.plan.memory for worker in self._staying()) - allowed
        idle = [it for it in self._staying() if not it.tickets and not self._pins_on(it)]
        if sum(worker.plan.memory for worker in idle) < excess:
            return
        for worker in sorted(idle, key=lambda it: max(use.last_used for use in it.uses.values())):
            if excess > 0:
                excess -= worker.plan.memory
                self._stop(worker)

    def _count_time(self) -> None:
        now = self._clock()
        seconds, self._counted_until = now - self._counted_until, now
        served = [ticket.rank for worker in self.workers.values() for ticket in worker.tickets]
        pass_time((ticket.rank for ticket in self._queue), served, seconds)

    def _may_pass(self, ticket: Ticket, blocked: Ticket, worker: WorkerState) -> bool:
        """If the worker stays anyway, or is still at far longer work from before `blocked` came."""
        if self._pins_on(worker):
            return True
        earlier = [it.rank.work for it in worker.tickets if it.rank.arrival < blocked.rank.arrival]
        if not earlier or ticket.rank.weight > blocked.rank.weight:
            return False
        return max(self._effects.longest_job(worker), *earlier) > ALIKE * ticket.rank.work

    def _awaits_predecessor(self, ticket: Ticket) -> bool:
        """A model that is loaded anew takes over the old worker's memory and saved prompts."""
        return any(it.retiring and ticket.plan.model in it.uses for it in self.workers.values())

    def _load(self, ticket: Ticket) -> bool:
        """Start the ticket's worker or refuse it. False if it has to wait for memory."""
        plan, budget = ticket.plan, self._effects.budget()
        if refusal := self.health.refusal(plan):
            self._refuse(ticket, refusal)
        elif shortage := self._never_fits(plan, budget):
            self.health.note(plan, shortage)
            self._refuse(ticket, shortage)
        elif rivals := [it for it in self.workers.values() if plan.excludes(it.plan)]:
            for rival in rivals:
                if not rival.tickets:
                    self._stop(rival)
            return False
        elif sum(other.memory for other in self.workers) + plan.memory > budget:
            self.make_room(budget - plan.memory)
            return False
        else:
            worker = self.workers[plan] = WorkerState(plan)
            self._attach(ticket, worker)
            self._effects.start(worker)
        return True

    def _never_fits(self, plan: Plan, budget: int) -> NoMemoryError | None:
        pinned = [worker for worker in self._staying() if self._pins_on(worker)]
        if rival := next((it for it in pinned if plan.excludes(it.plan)), None):
            name = self._pins_on(rival)[0]
            return NoMemoryError(
                f"{plan.model} cannot be loaded beside the pinned {name}: {plan.alone}. Update "
                f"the kernel, or let them take turns: rockling set {name} pinned=false"
            )
        room = max(0, budget - sum(worker.plan.memory for worker in pinned))
        if plan.memory <= room:
            return None
        names = ", ".join(model for worker in pinned for model in self._pins_on(worker))
        beside = f" beside the pinned {names}" if pinned else ""
        return NoMemoryError(
            f"{plan.model} needs {format_size(plan.memory)} of memory, and {format_size(room)} "
            f"can be had{beside}. Use a smaller model or quantisation, or lower its context: "
            f"rockling set {plan.model} context=N. `memory_limit_mb`, if set, also bounds this."
        )

    def _staying(self) -> list[WorkerState]:
        return [worker for worker in self.workers.values() if not worker.retiring]

    def _pins_on(self, worker: WorkerState) -> list[str]:
        return [model for model in worker.uses if self.is_pinned(worker, model)]

    def _attach(self, ticket: Ticket, worker: WorkerState) -> None:
        self._queue.remove(ticket)
        worker.tickets.add(ticket)
        use = worker.uses.setdefault(ticket.plan.model, Use(ticket.used_at or self._clock()))
        use.auxiliary &= ticket.auxiliary
        if ticket.keep_alive is not None:
            use.keep_alive = ticket.keep_alive
        if worker.state == "ready":
            self._grant(ticket, worker)

    def _grant(self, ticket: Ticket, worker: WorkerState) -> None:
        model = ticket.plan.model
        if not (ticket.auxiliary or worker.retiring):  # A model has one main worker.
            for other in self.workers.values():
                use = other.uses.get(model)
                if other is not worker and other.state == "ready" and use and not use.auxiliary:
                    self._drop_use(other, model)
        self._effects.grant(ticket, worker)

    def _refuse(self, ticket: Ticket, error: RocklingError) -> None:
        self._queue.remove(ticket)
        self._effects.refuse(ticket, error)

    def _drop_use(self, worker: WorkerState, model: str) -> None:
        if worker.uses.keys() == {model}:
            worker.retiring = True
        else:
            worker.uses.pop(model, None)

    def _stop(self, worker: WorkerState) -> None:
        if worker.state != "stopping":
            worker.state, worker.retiring = "stopping", True
            self._effects.stop(worker)
