"""Carries out the scheduler's decisions with real processes."""

import asyncio
import logging
import time
from functools import partial

from appliance.board.memory import memory, private_memory
from appliance.core.errors import RocklingError, UnavailableError
from appliance.core.units import MB
from appliance.engines.priority import sort_key
from appliance.engines.protocol import CacheLimits
from appliance.store.config import Configuration
from appliance.workers.handle import WorkerHandle
from appliance.workers.preemption import Preemption
from appliance.workers.scheduler import Scheduler, Ticket, WorkerState

log = logging.getLogger(__name__)

# Left to the machine's other services, to grow into.
_RESERVE = 200 * MB
# A worker that has been silent for this long may be stuck, so others no longer pause for it.
_SUSPECT_SECONDS = 10

Answer = asyncio.Future[WorkerHandle | RocklingError]


class Pool:
    def __init__(self, config: Configuration) -> None:
        self.scheduler = Scheduler(self, time.monotonic)
        self.handles: dict[WorkerState, WorkerHandle] = {}
        self.cache_limits: CacheLimits | None = None
        self._config = config
        self._preemption = Preemption(time.monotonic)
        self._supervisors: set[asyncio.Task[None]] = set()
        self._answers: dict[Ticket, Answer] = {}

    def answer_to(self, ticket: Ticket) -> Answer:
        """Ask before the ticket is submitted."""
        answer = self._answers[ticket] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda _: self._answers.pop(ticket))
        return answer

    def tend(self) -> None:
        config = self._config.current
        for handle in self.handles.values():
            if (silence := handle.silence()) > config.stall_seconds:
                handle.give_up_waiting(config.stall_seconds)
            elif silence > _SUSPECT_SECONDS:
                handle.drop_claims()
        self._hurry_departures()
        self._preemption.review()
        if config.memory_limit_mb:  # It may have been lowered.
            self.scheduler.make_room(config.memory_limit_mb * MB)
        self.scheduler.settle()

    async def close(self) -> None:
        for worker in self.handles:
            worker.state = "stopping"
            self.stop(worker)
        await asyncio.gather(*self._supervisors)

    def budget(self) -> int:
        ours = sum(
            private_memory(handle.pid) + (handle.plan.device_memory if handle.loaded else 0)
            for handle in self.handles.values()
            if handle.pid
        )
        budget = memory().available + ours - _RESERVE
        return min(budget, self._config.current.memory_limit_mb * MB or budget)

    def longest_job(self, worker: WorkerState) -> float:
        return max((rank.work for rank in self.handles[worker].lane.ranks.values()), default=0)

    def start(self, worker: WorkerState) -> None:
        self.handles[worker] = WorkerHandle(worker.plan, self._preemption)
        self._supervisors.add(supervisor := asyncio.create_task(self._supervise(worker)))
        supervisor.add_done_callback(self._supervisors.discard)

    def stop(self, worker: WorkerState) -> None:
        self.handles[worker].stop(UnavailableError(f"{', '.join(worker.uses)} was unloaded."))
        self._hurry_departures()

    def grant(self, ticket: Ticket, worker: WorkerState) -> None:
        self._answer(ticket, self.handles[worker])

    def refuse(self, ticket: Ticket, error: RocklingError) -> None:
        self._answer(ticket, error)

    def _hurry_departures(self) -> None:
        """A reply on the NPU is broken off for one only while some request has no worker."""
        first = min((ticket.rank for ticket in self._answers), key=sort_key, default=None)
        for handle in self.handles.values():
            if handle.is_leaving and first:
                handle.claim_npu(first)
            elif handle.is_leaving:
                handle.drop_claims()

    def _answer(self, ticket: Ticket, result: WorkerHandle | RocklingError) -> None:
        if (answer := self._answers.get(ticket)) and not answer.cancelled():
            answer.set_result(result)

    def _loaded(self, worker: WorkerState) -> None:
        if self.cache_limits:
            self.handles[worker].tell_cache(self.cache_limits)
        self.scheduler.loaded(worker)

    async def _supervise(self, worker: WorkerState) -> None:
        handle = self.handles[worker]
        log.info("Loading %s on %s", worker.plan.model, worker.plan.engine)
        first = min((ticket.rank for ticket in worker.tickets), key=sort_key, default=None)
        death = await handle.run(partial(self._loaded, worker), first)
        log.log(logging.INFO if worker.state == "stopping" else logging.ERROR, "%s", death)
        del self.handles[worker]
        self.scheduler.exited(worker, death)
        handle.gone.set()
