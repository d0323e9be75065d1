"""Computing the known preambles in idle time, after their model or its engine has changed."""

import asyncio
import logging
import secrets
import time

from appliance.core.errors import RocklingError
from appliance.engines.registry import spec_of
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.inference import Inference
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.system_prompts import SystemPrompt
from appliance.serving.tracker import RequestStats, RequestTracker
from appliance.workers.manager import WorkerManager

log = logging.getLogger(__name__)

_QUIET_SECONDS = 3
# The second costs next to nothing, and shows the prompt cache which part comes again.
_QUESTIONS = ("Good morning.", "What can you do?")


class Warming:
    def __init__(
        self,
        caching: CacheManager,
        library: Library,
        residency: WorkerManager,
        inference: Inference,
        activity: RequestTracker,
    ) -> None:
        self._caching = caching
        self._library = library
        self._residency = residency
        self._inference = inference
        self._activity = activity
        self._task: asyncio.Task[None] | None = None

    async def tend(self) -> None:
        if self._task and not self._task.done():
            if self._residency.pool.scheduler.waiting:  # Perhaps for the memory that this takes.
                self._task.cancel()
        elif self._is_quiet() and (stale := self._next()):
            self._task = asyncio.create_task(self._warm(*stale))

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _is_quiet(self) -> bool:
        last = self._activity.recent[-1].stats if self._activity.recent else None
        lately = last and time.monotonic() < last.arrived + last.age + _QUIET_SECONDS
        return not (self._activity.busy or lately)

    def _next(self) -> tuple[SystemPrompt, str] | None:
        for preamble in self._caching.preambles.known:
            if preamble.steady and (model := self._caching.model_of(preamble)):
                setup = self._caching.setup_of(model)
                if setup != preamble.computed_on and self._may_load(model):
                    return preamble, setup
        return None

    def _may_load(self, model: Model) -> bool:
        """Only the active model is worth unloading another for."""
        pool, plans = self._residency.pool, self._residency.plans(model)
        if not plans or spec_of(plans[0].engine).device is None:  # Another server runs it.
            return False
        return model is self._library.active or pool.has_room_for(plans[0])

    async def _warm(self, preamble: SystemPrompt, setup: str) -> None:
        try:
            for question in _QUESTIONS:
                stats = RequestStats(secrets.token_hex(12), route="warming", key="Rockling")
                stats.priority = "low"
                asking = self._inference.generate(preamble.request(question), stats, warming=True)
                async with self._activity.track(stats), asking as reply:
                    await reply.preview()
        except RocklingError as error:
            log.info("Could not compute a known prompt for %s: %s", stats.model, error.code)
        else:
            log.info("Computed a known prompt for %s", stats.model)
        preamble.computed_on = setup
