"""The workers' owner. Nothing outside this package starts, stops or looks at one but through it."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from appliance.core.errors import (
    BadModelError,
    ConflictError,
    RocklingError,
    UnreachableError,
    blames_request,
)
from appliance.core.units import parse_duration
from appliance.engines.protocol import CacheLimits, ClearCache
from appliance.engines.registry import spec_of
from appliance.models.library import Library
from appliance.models.model import Fallback, Model
from appliance.store.config import Configuration
from appliance.workers.lease import Lease
from appliance.workers.plans import Plan, Planner, Plans, has_second_choice
from appliance.workers.pool import Pool
from appliance.workers.remotes import Remotes
from appliance.workers.scheduler import PlanChangedError, Ticket, Use, WorkerState

__all__ = ["Failures", "LoadedModel", "PlanChangedError", "Ticket", "WorkerManager", "reasons"]

log = logging.getLogger(__name__)

# By the name of an engine, or of a model.
Failures = dict[str, RocklingError]

# A listing waits this long for remote models' servers. A later answer shows in the next one.
_PING_SECONDS = 0.5
# Enough for a refusal, though not for a server to load a model.
_BRIEF_TRIAL_SECONDS = 5


class LoadedModel(NamedTuple):
    """A model on one of its workers."""

    name: str
    plan: Plan
    use: Use
    state: str
    pid: int | None
    requests: int
    pinned: bool
    seconds_left: float
    # The other models that this worker answers for.
    shared_with: list[str]


class WorkerManager:
    def __init__(self, library: Library, config: Configuration) -> None:
        self._library = library
        self._config = config
        self._planner = Planner(library)
        self._pool = Pool(config)
        self._scheduler = self._pool.scheduler
        self._health = self._scheduler.health
        self._remotes = Remotes(self._health)
        library.on_change = self._follow_library

    def choices(self, model: Model, *, afresh: bool = False) -> Plans:
        """In the order to try them. No request waits for an engine in trouble while the next has
        the model loaded; `Preloader` tries it again, `afresh`.
        """
        plans = self._planner.plans(model)
        for engine, plan in plans.items():
            if isinstance(plan, Plan):
                worker = self._scheduler.workers.get(plan)
                is_troubled = plan in self._health.troubles
                if worker and not worker.retiring and (worker.state == "ready" or not is_troubled):
                    return {engine: plan} | plans
                if afresh or not is_troubled:
                    break
        return plans

    def plans(self, model: Model) -> list[Plan]:
        with suppress(RocklingError):
            return [plan for plan in self.choices(model).values() if isinstance(plan, Plan)]
        return []

    async def acquire(self, model: Model, ticket: Ticket) -> Lease:
        """A worker for the ticket's plan, which stays until the lease is released."""
        if ticket.plan not in self._scheduler.workers:
            self._follow_library()  # A runtime may have been installed, of which it hears nothing.
            if ticket.plan not in self._planner.usable(self._library.resolve(model.name)):
                raise PlanChangedError(f"{model.name} has been changed.")
        answer = self._pool.answer_to(ticket)
        try:
            self._scheduler.submit(ticket, self._config.current.max_waiting)
            if isinstance(handle := await answer, RocklingError):
                raise handle
        except BaseException:
            self._scheduler.release(ticket)
            raise
        return Lease(model, ticket.plan, handle, partial(self._release, ticket))

    async def stop(self, model: Model) -> None:
        if model.settings.residency.pinned:
            raise ConflictError(
                f"{model.name} is pinned. Unpin it first: rockling set {model.name} pinned=false"
            )
        await self.unload(model.name)

    async def unload(self, name: str) -> None:
        """Returns when the memory is free, or at once if replies or copies still need it."""
        self._scheduler.unload(name)
        for worker, handle in list(self._pool.handles.items()):
            if worker.state == "stopping" and name in worker.uses:
                await handle.gone.wait()

    @property
    def waiting(self) -> int:
        return self._scheduler.waiting

    def loaded(self, name: str | None = None) -> list[LoadedModel]:
        return [
            LoadedModel(
                name=model,
                plan=worker.plan,
                use=use,
                state=self._state(worker),
                pid=handle.pid,
                requests=sum(ticket.plan.model == model for ticket in worker.tickets),
                pinned=self._scheduler.is_pinned(worker, model),
                seconds_left=self._scheduler.seconds_left(worker, model),
                shared_with=[other for other in worker.uses if other != model],
            )
            for worker, handle in self._pool.handles.items()
            for model, use in worker.uses.items()
            if name in (None, model)
        ]

    def has_room_for(self, plan: Plan, *, replacing: bool = False) -> bool:
        """Without unloading a worker, or else only one whose models would all rather have this."""
        others = [
            worker.plan
            for worker in self._scheduler.workers.values()
            if worker.plan != plan
            and not (replacing and all(self._best_plan(name) == plan for name in worker.uses))
        ]
        fits = sum(other.memory for other in others) + plan.memory <= self._pool.budget()
        return fits and not any(map(plan.excludes, others))

    def due_plan(self, name: str) -> Plan | None:
        """The model's best plan, if it is not on that and a try that nobody asked for is due."""
        best = self._best_plan(name)
        is_loaded = any(it.plan == best and not it.use.auxiliary for it in self.loaded(name))
        return best if best and not is_loaded and self._health.is_due(best) else None

    def forget_troubles(self, model: Model) -> None:
        for plan in self._planner.usable(model):
            self._health.recovered(plan)

    async def try_server(self, model: Model, *, briefly: bool = False) -> RocklingError | None:
        """What a remote model's server has against it. If `briefly`, the trial may still be on."""
        if not (model.remote and (plans := self.plans(model))):
            return None
        trial = self._remotes.try_out(plans[0])
        await asyncio.wait([trial], timeout=_BRIEF_TRIAL_SECONDS if briefly else None)
        return self._remotes.fault(plans[0])

    def is_on_trial(self, model: Model) -> bool:
        return bool(model.remote) and any(map(self._remotes.is_on_trial, self.plans(model)))

    async def ping_servers(self) -> None:
        """Those of the loaded models. Unless someone looks, a server that is up is left alone."""
        idle = (plan for plan, worker in self._scheduler.workers.items() if not worker.tickets)
        unsuspected = [it for it in idle if it.load.remote and it not in self._health.troubles]
        if pings := self._remotes.explain() + self._remotes.ping(unsuspected):
            await asyncio.wait(pings, timeout=_PING_SECONDS)

    def outage(self, model: Model) -> RocklingError | None:
        """Set while the server or a node that `model` runs on is out of reach."""
        if not self._health.troubles or not (plans := self.plans(model)):
            return None
        trouble = self._health.troubles.get(plans[0])
        return UnreachableError(trouble.error.message) if trouble and trouble.is_outage else None

    def problem(self, model: Model) -> str | None:
        """Why no engine can be expected to run `model`."""
        try:
            plans = self.choices(model).values()
        except RocklingError as error:
            return error.message
        is_missed = model.settings.residency.pinned and not self.loaded(model.name)
        problems = [self._problem(plan, even_passing=is_missed) for plan in plans]
        return problems[0] if all(problems) else model.adapter_problem

    def stand_in(self, model: Model) -> Model | None:
        """The one that can be expected to answer while `model` has a problem."""
        faults = map(self._remotes.fault, self.plans(model))
        if not self.problem(model) or any(fault and blames_request(fault) for fault in faults):
            return None
        return next((it for it in self._library.stand_ins(model) if not self.problem(it)), None)

    def fallback(self, model: Model) -> str | None:
        """Why `model` does not run on the best engine that it has a file for."""
        if model.fallback and model.fallback.circumstances == self._planner.circumstances(model):
            return model.fallback.reason
        if not has_second_choice(model) or not (usable := self.plans(model)):
            return None
        passed_over = {}
        for engine, plan in self._planner.plans(model).items():
            if plan == usable[0]:
                break
            error = self._health.troubles[plan].error if isinstance(plan, Plan) else plan
            passed_over[engine] = error
        return _falls_back(usable[0].engine, passed_over) if passed_over else None

    async def fell_back(self, model: Model, engine: str, failures: Failures) -> None:
        """Only a file that its engine rejects is stored. Any other failure may pass."""
        log.warning("%s: %s", model.name, reason := _falls_back(engine, failures))
        if all(isinstance(error, BadModelError) for error in failures.values()):
            fallback = Fallback(engine, reason, self._planner.circumstances(model))
            with suppress(RocklingError):  # A full disk is no reason to withhold the answer.
                await self._library.remember_fallback(model, fallback)

    def limit_caches(self, limits: CacheLimits) -> None:
        if limits != self._pool.cache_limits:
            self._pool.cache_limits = limits
            for handle in self._pool.handles.values():
                handle.tell_cache(limits)

    def clear_caches(self) -> None:
        for handle in self._pool.handles.values():
            handle.tell_cache(ClearCache())

    async def launched(self) -> None:
        """Until the models that are being loaded can go on without the event loop."""
        await asyncio.gather(*(handle.launched.wait() for handle in self._pool.handles.values()))

    async def tend(self) -> None:
        self._pool.tend()

    async def probe_outages(self) -> None:
        """In the background, so that no request has to wait to find out."""

        async def probe(plan: Plan) -> None:
            is_reachable = spec_of(plan.engine).is_reachable
            if not is_reachable or await is_reachable(plan.load):
                self._health.recovered(plan)

        troubles = self._health.troubles.items()
        await asyncio.gather(*(probe(plan) for plan, trouble in troubles if trouble.is_outage))

    async def close(self) -> None:
        self._library.on_change = lambda: None
        self._remotes.keep_only(())
        await self._pool.close()

    def _follow_library(self) -> None:
        scheduler, models = self._scheduler, self._library.models
        settings = {name: model.settings.residency for name, model in models.items()}
        scheduler.pinned = {name for name, it in settings.items() if it.pinned}
        scheduler.keep_alive = {
            name: parse_duration(it.keep_alive) for name, it in settings.items()
        }
        plans = {name: self._planner.usable(model) for name, model in models.items()}
        scheduler.follow(plans)
        self._remotes.keep_only({plan for each in plans.values() for plan in each})

    def _best_plan(self, name: str) -> Plan | None:
        model = self._library.models.get(name)
        return next(iter(self._planner.usable(model)), None) if model else None

    def _release(self, ticket: Ticket, error: BaseException | None, ran_jobs: bool) -> None:
        if isinstance(error, UnreachableError):
            self._remotes.note_outage(ticket.plan, error)
        elif ran_jobs and not error:
            self._health.recovered(ticket.plan)
            self._remotes.answered(ticket.plan)
        elif ran_jobs and error and ticket.plan.load.remote:
            self._remotes.failed(ticket.plan, error)
        self._scheduler.release(ticket)

    def _state(self, worker: WorkerState) -> str:
        if worker.retiring:
            return "stopping"
        return "failing" if self._remotes.fault(worker.plan) else worker.state

    def _problem(self, plan: Plan | RocklingError, *, even_passing: bool) -> str | None:
        if isinstance(plan, RocklingError):
            return plan.message
        if fault := self._remotes.fault(plan):
            return fault.message
        if not (trouble := self._health.troubles.get(plan)):
            return None
        if trouble.is_crash_loop and not trouble.is_outage:
            return f"It has failed {trouble.failures} times in a row. {trouble.error.message}"
        return trouble.error.message if trouble.is_outage or even_passing else None


def reasons(failures: Failures) -> str:
    return " ".join(f"[{name}] {error.message}" for name, error in failures.items())


def _falls_back(engine: str, failures: Failures) -> str:
    return f"It falls back to {engine}. {reasons(failures)}"
