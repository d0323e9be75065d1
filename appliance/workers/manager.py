"""Getting a worker for a model: choosing its engine, and following the owner's changes."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from appliance.board.memory import memory
from appliance.core.errors import BusyError, ConflictError, RocklingError, UnsupportedError
from appliance.core.units import parse_duration
from appliance.engines.priority import JobRank, work_left
from appliance.engines.rkllm.failures import ContextLimitError
from appliance.models.library import Library
from appliance.models.model import Fallback, Model
from appliance.serving.outages import Outages
from appliance.serving.pins import Pins
from appliance.workers.handle import WorkerHandle
from appliance.workers.plans import Needs, Plan, circumstances, plans_for
from appliance.workers.pool import Pool
from appliance.workers.scheduler import Ticket

log = logging.getLogger(__name__)


class WorkerManager:
    def __init__(self, library: Library, pool: Pool) -> None:
        self.pool = pool
        self._library = library
        self._total_memory = memory().total
        self.outages = Outages(pool.scheduler.backoff, self._plans_by_name)
        self._pins = Pins(pool.scheduler, lambda name: self.lease(library.resolve(name)))

    def plans(self, model: Model) -> list[Plan]:
        with suppress(RocklingError):
            plans = plans_for(model, self._total_memory).values()
            return [plan for plan in plans if isinstance(plan, Plan)]
        return []

    def problem(self, model: Model) -> str | None:
        if outage := self.outages.of(model.name):
            return outage.message
        try:
            plans = plans_for(model, self._total_memory)
        except RocklingError as error:
            return error.message
        backoff = self.pool.scheduler.backoff
        troubles = [
            backoff.trouble(plan) if isinstance(plan, Plan) else plan.message
            for plan in plans.values()
        ]
        return troubles[0] if all(troubles) else self._pins.failures.get(model.name)

    def fallback(self, model: Model) -> str | None:
        """Why `model` does not run on the best engine that it has a file for."""
        if model.fallback and model.fallback.circumstances == self._circumstances(model):
            return model.fallback.reason
        with suppress(RocklingError):
            passed_over: dict[str, RocklingError] = {}
            for engine, plan in plans_for(model, self._total_memory).items():
                if isinstance(plan, Plan):
                    return _why(engine, passed_over) if passed_over else None
                passed_over[engine] = plan
        return None

    @asynccontextmanager
    async def lease(
        self,
        model: Model,
        keep_alive: float | None = None,
        seats: int = 1,
        needs: Needs = frozenset(),
        rank: JobRank | None = None,
    ) -> AsyncIterator[WorkerHandle]:
        """A worker on the first engine that can load `model`."""
        plans = plans_for(model, self._total_memory, needs)
        rank = rank or JobRank(model.settings.residency.priority, work_left(0, 0))
        failures: dict[str, RocklingError] = {}
        async with AsyncExitStack() as stack:
            for engine, plan in plans.items():
                try:
                    if isinstance(plan, RocklingError):
                        raise plan
                    worker = await self._enter(stack, Ticket(plan, keep_alive, rank, seats))
                except BusyError:
                    raise
                except RocklingError as error:
                    failures[engine] = error
                    continue
                await self._remember(model.name, engine, failures)
                yield worker
                return
        self._library.resolve(model.name)  # It may have been removed while the request waited.
        raise _all_failed(model, failures)

    async def unload(self, model: Model) -> None:
        if model.settings.residency.pinned:
            raise ConflictError(
                f"{model.name} is pinned. Unpin it first: rockling set {model.name} pinned=false"
            )
        await self.pool.unload(model.name)

    def follow_library(self) -> None:
        """Retire workers whose model has changed or gone, and load what is pinned."""
        scheduler, models = self.pool.scheduler, self._library.models
        scheduler.pinned = {n for n, model in models.items() if model.settings.residency.pinned}
        scheduler.keep_alive = {
            name: parse_duration(model.settings.residency.keep_alive)
            for name, model in models.items()
        }
        for name, resident in list(scheduler.residents.items()):
            if name not in models or resident.plan not in self.plans(models[name]):
                scheduler.retire(name)
        self.outages.follow_library()
        self._pins.load_missing()

    async def tend(self) -> None:
        self._pins.load_missing()
        self.pool.tend()

    async def close(self) -> None:
        self._library.on_change = lambda: None
        await self._pins.close()
        await self.outages.close()
        await self.pool.close()

    async def _enter(self, stack: AsyncExitStack, ticket: Ticket) -> WorkerHandle:
        """Only the NPU's runtime can read a file's context limit, and it tells by refusing."""
        try:
            return await stack.enter_async_context(self.pool.lease(ticket))
        except ContextLimitError as error:
            plan, limit = ticket.plan, int(error.param or 0)
        log.info("%s takes %d tokens at most, and gets that context from now on", plan.model, limit)
        await self._library.remember_context_limit(plan.file, limit)
        model = self._library.resolve(plan.model)
        ticket.plan = next((new for new in self.plans(model) if new.engine == plan.engine), plan)
        return await stack.enter_async_context(self.pool.lease(ticket))

    async def _remember(self, name: str, engine: str, failures: dict[str, RocklingError]) -> None:
        """Or each request would unload the engine that works, to try the other again."""
        # An engine that only lacked something that this request needs has not failed.
        failures = {k: e for k, e in failures.items() if not isinstance(e, UnsupportedError)}
        if not failures or not (model := self._library.models.get(name)):
            return
        fallback = Fallback(engine, _why(engine, failures), self._circumstances(model))
        log.warning("%s: %s", name, fallback.reason)
        with suppress(RocklingError):  # A full disk is no reason to withhold the answer.
            await self._library.remember_fallback(model, fallback)

    def _plans_by_name(self, name: str) -> list[Plan]:
        return self.plans(self._library.models[name]) if name in self._library.models else []

    def _circumstances(self, model: Model) -> str:
        return circumstances(model, self._total_memory)


def _why(engine: str, failures: dict[str, RocklingError]) -> str:
    return f"It falls back to {engine}. {_reasons(failures)}"


def _reasons(failures: dict[str, RocklingError]) -> str:
    return " ".join(f"[{engine}] {error.message}" for engine, error in failures.items())


def _all_failed(model: Model, failures: dict[str, RocklingError]) -> RocklingError:
    *others, last = failures.values()
    if not others:
        return last
    message = f"No engine could run {model.name}. {_reasons(failures)}"
    return type(last)(message, retry_after=last.retry_after)
