"""Getting a worker for a model: choosing its engine, and keeping pinned models loaded."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from appliance.board.memory import memory
from appliance.errors import BusyError, ConflictError, RocklingError
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.plans import Needs, Plan, plans_for
from appliance.serving.pool import Pool
from appliance.serving.scheduler import Ticket
from appliance.serving.worker import Worker
from appliance.units import parse_duration

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PIN_TRIES = 10


class Residency:
    def __init__(self, library: Library, pool: Pool) -> None:
        self.pool = pool
        self._library = library
        self._total_memory = memory().total
        self._pinning: dict[str, asyncio.Task[None]] = {}
        self._pin_failures: dict[str, str] = {}

    def plans(self, model: Model) -> list[Plan]:
        with suppress(RocklingError):
            plans = plans_for(model, self._total_memory).values()
            return [plan for plan in plans if isinstance(plan, Plan)]
        return []

    def problem(self, model: Model) -> str | None:
        try:
            plans = plans_for(model, self._total_memory)
        except RocklingError as error:
            return error.message
        backoff = self.pool.scheduler.backoff
        troubles = [
            backoff.trouble(plan) if isinstance(plan, Plan) else plan.message
            for plan in plans.values()
        ]
        return troubles[0] if all(troubles) else self._pin_failures.get(model.name)

    @asynccontextmanager
    async def lease(
        self,
        model: Model,
        keep_alive: float | None = None,
        seats: int = 1,
        needs: Needs = frozenset(),
    ) -> AsyncIterator[Worker]:
        """A worker on the first engine that can load `model`."""
        if keep_alive is None:
            keep_alive = parse_duration(model.settings.residency.keep_alive)
        plans = plans_for(model, self._total_memory, needs)
        failures: dict[str, RocklingError] = {}
        async with AsyncExitStack() as stack:
            for engine, plan in plans.items():
                try:
                    if isinstance(plan, RocklingError):
                        raise plan
                    ticket = Ticket(plan, keep_alive, seats)
                    worker = await stack.enter_async_context(self.pool.lease(ticket))
                except BusyError:
                    raise
                except RocklingError as error:
                    failures[engine] = error
                    continue
                if len(plans) > 1 and not needs and engine != model.working_engine:
                    await self._remember(model, engine, failures)
                yield worker
                return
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
        for name, resident in list(scheduler.residents.items()):
            if name not in models or resident.plan not in self.plans(models[name]):
                scheduler.retire(name)
        self._pin_failures = {
            n: why for n, why in self._pin_failures.items() if n in scheduler.pinned
        }
        self._load_missing_pins()

    async def tend(self) -> None:
        self._load_missing_pins()
        self.pool.tend()

    def _load_missing_pins(self) -> None:
        scheduler = self.pool.scheduler
        self._pinning = {name: task for name, task in self._pinning.items() if not task.done()}
        for name in scheduler.pinned - scheduler.residents.keys() - self._pinning.keys():
            self._pinning[name] = asyncio.create_task(self._load_pinned(self._library.models[name]))

    async def close(self) -> None:
        self._library.on_change = lambda: None
        for task in self._pinning.values():
            task.cancel()
        await asyncio.gather(*self._pinning.values(), return_exceptions=True)
        await self.pool.close()

    async def _load_pinned(self, model: Model) -> None:
        try:
            async with self.lease(model):
                self._pin_failures.pop(model.name, None)
        except RocklingError as error:
            if model.name not in self._pin_failures:
                log.error("Cannot load the pinned %s: %s", model.name, error.message)
            self._pin_failures[model.name] = error.message
            await asyncio.sleep(_SECONDS_BETWEEN_PIN_TRIES)

    async def _remember(
        self, model: Model, engine: str, failures: dict[str, RocklingError]
    ) -> None:
        for other, error in failures.items():
            log.warning("%s runs on %s, because %s failed: %s", model.name, engine, other, error)
        with suppress(RocklingError):  # A full disk is no reason to withhold the answer.
            await self._library.remember_engine(model, engine)


def _all_failed(model: Model, failures: dict[str, RocklingError]) -> RocklingError:
    *others, last = failures.values()
    if not others:
        return last
    reasons = " ".join(f"[{engine}] {error.message}" for engine, error in failures.items())
    return type(last)(f"No engine could run {model.name}. {reasons}", retry_after=last.retry_after)
