"""A request's way, from its model's name to a worker that answers, with all its second tries.

    run         the next model that `failover` lists
    _on_model   a new worker for one that was dead; an engine with grammars for one without
    _lease      the next engine; a new plan, if the model changes or the NPU wants less context
    _on_worker  the same worker again, for a reply that lacks its required form or goes round

All of it happens before the caller has heard a word, so a reply is one worker's alone. Below all
this, `Renderer` replaces its own process if that has died while idle.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from appliance.core.errors import (
    BadReplyError,
    BusyError,
    RocklingError,
    UnsupportedError,
    WorkerDiedError,
    blames_request,
)
from appliance.engines.priority import JobRank, work_left
from appliance.engines.rkllm.failures import ContextLimitError
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.serving.admission import check_task
from appliance.serving.recorder import Recorder
from appliance.serving.reply import unusable_reply
from appliance.serving.work import MalformedReplyError, Result, Work
from appliance.store.config import Configuration
from appliance.workers.lease import Lease
from appliance.workers.manager import Failures, PlanChangedError, Ticket, WorkerManager, reasons
from appliance.workers.plans import Needs, Plan

log = logging.getLogger(__name__)

_TRIES = 3


@dataclass(eq=False)
class Runner:
    _library: Library
    _workers: WorkerManager
    _config: Configuration
    _recorder: Recorder

    @asynccontextmanager
    async def run(self, work: Work[Result]) -> AsyncIterator[Result]:
        """All that can be refused is refused on entry. Leaving the block frees the worker."""
        work.record(self._recorder)
        wanted = self._library.resolve(parse_reference(work.model).model)
        stand_ins = self._library.stand_ins(wanted) if work.task else []
        models = {it.name: it for it in (wanted, *stand_ins)}
        failures = {name: out for name, it in models.items() if (out := self._workers.outage(it))}
        refusal: RocklingError | None = None
        # One that is known to be out of reach is waited for only if all are.
        for name in [name for name in models if name not in failures] or models:
            work.stats.begin_on(models[name], stands_in=name != wanted.name)
            try:
                lease, result = await self._on_model(work, models[name])
                break
            except RocklingError as error:
                work.stats.notices.pop("failover", None)
                failures[name] = error
                if blames_request(error):
                    if name == wanted.name:  # The request itself is at fault.
                        raise _summary(error, failures) from None
                    refusal = refusal or error  # The next may have a longer context, or see images.
        else:
            raise _summary(refusal or failures[wanted.name], failures)
        with lease.released_on_error():
            yield result
        lease.release()
        work.finish(lease.model)

    async def answer(self, work: Work[Result]) -> Result:
        """For a result that is complete when it comes."""
        async with self.run(work) as result:
            return result

    async def _on_model(self, work: Work[Result], model: Model) -> tuple[Lease, Result]:
        check_task(model, work.task, work.model)
        await work.admit(model, self._config.current)
        needs, is_replacement = work.needs, False
        while True:
            lease = await self._lease(work, model.name, needs)
            try:
                with lease.released_on_error():
                    return lease, await self._on_worker(work, lease)
            except WorkerDiedError:
                if lease.accepted or is_replacement:
                    raise
                is_replacement = True  # It has taken nothing on, so it may have been dead already.
                await lease.worker_gone()
            except MalformedReplyError as fault:
                if "grammar" in lease.plan.abilities:  # No other engine would do better.
                    raise unusable_reply(str(fault)) from None
                needs = frozenset({*needs, "grammar"})
                if not any(needs <= plan.abilities for plan in self._workers.plans(lease.model)):
                    raise _cannot_enforce(model, fault) from None
                work.stats.notices["fallback"] = "grammar"

    async def _lease(self, work: Work[Result], name: str, needs: Needs) -> Lease:
        """A worker on the first engine that has what the request needs, and can load the model."""
        while True:
            model = self._library.resolve(name)
            failures: Failures = {}
            failed_loads: Failures = {}
            auxiliary = False
            for engine, plan in self._workers.choices(model, afresh=work.afresh).items():
                if isinstance(plan, RocklingError):
                    failures[engine] = plan
                    continue
                if not needs <= plan.abilities:
                    failures[engine], auxiliary = _lacks(plan, needs), True
                    continue
                seconds = work_left(work.unread, 0) * plan.seconds_per_token
                rank = JobRank(work.stats.priority, seconds)
                ticket = Ticket(plan, work.keep_alive, rank, work.seats, auxiliary, work.used_at)
                try:
                    lease = await self._workers.acquire(model, ticket)
                except PlanChangedError:
                    break
                except BusyError:
                    raise
                except RocklingError as error:
                    if await self._learn_context_limit(plan, error):
                        break
                    failures[engine] = failed_loads[engine] = error
                else:
                    work.stats.runs_on(engine, plan.file.stamp, work.seats)
                    if failed_loads:
                        with lease.released_on_error():
                            await self._workers.fell_back(model, engine, failed_loads)
                    return lease
            else:
                self._library.resolve(name)  # It may have been removed while it was loading.
                raise _no_engine_could(model, failures)

    async def _learn_context_limit(self, plan: Plan, error: RocklingError) -> bool:
        """Only the NPU's runtime can read a file's limit, and it tells by refusing."""
        limit = int(error.param or 0) if isinstance(error, ContextLimitError) else 0
        if not 0 < limit < plan.load.options.context:
            return False
        log.info("%s takes %d tokens at most, and gets that context from now on", plan.model, limit)
        with suppress(RocklingError):  # On a full disk, the next engine has to do.
            await self._library.remember_context_limit(plan.file, limit)
            return True
        return False

    async def _on_worker(self, work: Work[Result], lease: Lease) -> Result:
        for attempt in range(_TRIES - 1):
            with suppress(MalformedReplyError):
                return await work.start(lease, attempt)
        return await work.start(lease, _TRIES - 1)


def _summary(like: RocklingError, failures: Failures) -> RocklingError:
    if len(failures) == 1:
        return like
    return type(like)(reasons(failures), param=like.param, retry_after=like.retry_after)


def _no_engine_could(model: Model, failures: Failures) -> RocklingError:
    *others, last = failures.values()
    message = f"No engine could run {model.name}. {reasons(failures)}"
    return type(last)(message, retry_after=last.retry_after) if others else last


def _lacks(plan: Plan, needs: Needs) -> UnsupportedError:
    return UnsupportedError(
        f"The request needs {' and '.join(sorted(needs - plan.abilities))}, which {plan.model} "
        f"lacks on {plan.engine}. Leave that out, or choose another model."
    )


def _cannot_enforce(model: Model, fault: MalformedReplyError) -> BadReplyError:
    return BadReplyError(
        f"In {_TRIES} tries {model.name} did not keep to the required form: {fault}. Its engine "
        "cannot enforce one; add a GGUF file under the same name, with engine=auto, and Rockling "
        "falls back to that."
    )
