"""Carries out the scheduler's decisions with real processes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from appliance.board.memory import memory, private_memory
from appliance.core.errors import RocklingError, UnavailableError
from appliance.core.units import MB
from appliance.engines.priority import sort_key
from appliance.engines.protocol import CacheLimits
from appliance.store.config import Configuration
from appliance.workers.handle import WorkerHandle
from appliance.workers.plans import Plan
from appliance.workers.preemption import Preemption
from appliance.workers.scheduler import Scheduler, Ticket, WorkerState

log = logging.getLogger(__name__)

# Left to the machine's other services, to grow into.
_RESERVE = 200 * MB
# A worker that has been silent for this long may be stuck, so others no longer pause for it.
_SUSPECT_SECONDS = 10


class Pool:
    def __init__(self, config: Configuration) -> None:
        self.scheduler = Scheduler(self, time.monotonic)
        self.workers: dict[WorkerState, WorkerHandle] = {}
        self.limits: CacheLimits | None = None
        self._config = config
        self._traffic = Preemption(time.monotonic)
        self._tasks: dict[WorkerState, asyncio.Task[None]] = {}
        self._answers: dict[Ticket, asyncio.Future[WorkerHandle | RocklingError]] = {}

    @asynccontextmanager
    async def lease(self, ticket: Ticket) -> AsyncIterator[WorkerHandle]:
        """A worker with the ticket's model, which stays loaded until the block ends."""
        answer = self._answers[ticket] = asyncio.get_running_loop().create_future()
        try:
            self.scheduler.submit(ticket, self._config.current.max_waiting)
            if isinstance(worker := await answer, RocklingError):
                raise worker
            yield worker
        finally:
            del self._answers[ticket]
            self.scheduler.release(ticket)

    async def unload(self, model: str) -> None:
        """Returns when the memory is free, or at once if replies have to finish first."""
        resident = self.scheduler.residents.get(model)
        self.scheduler.retire(model)
        if resident and resident.state == "stopping":
            await asyncio.wait([self._tasks[resident]])

    async def await_processes(self) -> None:
        """Until the models that are being loaded can go on without the event loop."""
        await asyncio.gather(*(worker.launched.wait() for worker in self.workers.values()))

    def allow(self, limits: CacheLimits) -> None:
        if limits != self.limits:
            self.limits = limits
            for worker in self.workers.values():
                worker.tell_cache(limits)

    def tend(self) -> None:
        limit = self._config.current.stall_seconds
        for worker in self.workers.values():
            if (silence := worker.silence()) > limit:
                worker.give_up_waiting(limit)
            elif silence > _SUSPECT_SECONDS:
                worker.drop_claims()
        self._traffic.review()
        if memory_limit := self._config.current.memory_limit_mb:  # It may have been lowered.
            self.scheduler.make_room(memory_limit * MB)
        self.scheduler.settle()

    async def close(self) -> None:
        for resident in self.workers:
            resident.state = "stopping"
            self.stop(resident)
        await asyncio.gather(*self._tasks.values())

    def budget(self) -> int:
        ours = sum(
            private_memory(worker.pid) + (worker.plan.device_memory if worker.loaded else 0)
            for worker in self.workers.values()
            if worker.pid
        )
        budget = memory().available + ours - _RESERVE
        return min(budget, self._config.current.memory_limit_mb * MB or budget)

    def has_room_for(self, plan: Plan) -> bool:
        """Without unloading another model."""
        others = sum(it.plan.memory for it in self.workers if it.plan.model != plan.model)
        return others + plan.memory <= self.budget()

    def start(self, resident: WorkerState) -> None:
        self.workers[resident] = WorkerHandle(resident.plan, self._traffic)
        self._tasks[resident] = asyncio.create_task(self._supervise(resident))

    def stop(self, resident: WorkerState) -> None:
        self.workers[resident].stop(UnavailableError(f"{resident.plan.model} was unloaded."))

    def grant(self, ticket: Ticket, resident: WorkerState) -> None:
        self._answer(ticket, self.workers[resident])

    def refuse(self, ticket: Ticket, error: RocklingError) -> None:
        self._answer(ticket, error)

    def _answer(self, ticket: Ticket, answer: WorkerHandle | RocklingError) -> None:
        if not self._answers[ticket].cancelled():
            self._answers[ticket].set_result(answer)

    def _loaded(self, resident: WorkerState) -> None:
        if self.limits:
            self.workers[resident].tell_cache(self.limits)
        self.scheduler.loaded(resident)

    async def _supervise(self, resident: WorkerState) -> None:
        plan = resident.plan
        log.info("Loading %s on %s", plan.model, plan.engine)
        first = min((ticket.rank for ticket in resident.tickets), key=sort_key, default=None)
        death = await self.workers[resident].run(partial(self._loaded, resident), first)
        log.log(logging.INFO if resident.state == "stopping" else logging.ERROR, "%s", death)
        del self.workers[resident], self._tasks[resident]
        self.scheduler.exited(resident, death)
