"""All that is done to models unasked, so that no request has to wait for it.

- What was loaded when the daemon stopped or lost power is loaded again.
- A pinned model is loaded at start, and whenever it has gone.
- A model that has fallen back to another engine is tried on its best one again.
- The models that will answer a spoken command are loaded while it is being spoken.
- The apps' system prompts are computed in idle time, after their model has changed.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from appliance.core.errors import RocklingError
from appliance.core.state_file import read_sealed, sync, write_sealed
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.inference import Inference
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.queries import Preload
from appliance.serving.system_prompts import SystemPrompt
from appliance.serving.tracker import RequestStats, RequestTracker
from appliance.settings.model import Priority
from appliance.workers.manager import LoadedModel, WorkerManager
from appliance.workers.plans import has_second_choice

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 10
_QUIET_SECONDS = 3
# The second costs next to nothing, and shows the prompt cache which part comes again.
_QUESTIONS = ("Good morning.", "What can you do?")
# Stand among the models' names, which have no spaces.
_RESUMING, _WARMING = " resuming", " warming"

# Each model, the last used first, with the `keep_alive` that an app has named. -1 is forever.
_Loaded = dict[str, float | None]


@dataclass(eq=False)
class Preloader:
    _file: Path
    _library: Library
    _workers: WorkerManager
    _inference: Inference
    _cache: CacheManager
    _tracker: RequestTracker
    _tasks: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _saved: _Loaded = field(default_factory=dict)
    _untried: _Loaded = field(default_factory=dict)

    def start(self) -> bool:
        """Whether there is anything to load."""
        self._keep_loaded()
        if loaded := read_sealed(self._file, _Loaded):
            with suppress(OSError):
                self._file.unlink()  # Or a model that brings the board down would at every boot.
                sync(self._file.parent)
                self._untried = loaded
                self._begin(_RESUMING, self._resume())
        return bool(self._tasks)

    async def tend(self) -> None:
        self._keep_loaded()
        if warming := self._tasks.get(_WARMING):
            if self._workers.waiting:  # Perhaps for the memory that this takes.
                warming.cancel()
        elif self._tracker.idle_seconds > _QUIET_SECONDS and (stale := self._stale_prompt()):
            self._begin(_WARMING, self._warm(*stale))

    def expect(self, model: Model) -> None:
        """A request for it is likely to follow. Nothing is unloaded for that."""
        if model.name not in self._tasks:
            self._begin(model.name, self._load_expected(model))

    async def save(self) -> None:
        """To spare an SD card, a change of order alone is not written."""
        if (loaded := self._loaded()) != self._saved:
            await self._write(loaded)

    async def close(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if (loaded := self._loaded() | self._untried) or self._saved:
            await self._write(loaded)

    def _begin(self, name: str, work: Coroutine[None, None, None]) -> None:
        self._tasks[name] = asyncio.create_task(work)
        self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))

    async def _load_again(
        self, name: str, priority: Priority, keep_alive: float | None, used_at: float
    ) -> None:
        stats = _own_request(priority)
        work = Preload(name, stats, keep_alive=keep_alive, afresh=True, used_at=used_at)
        try:
            await self._inference.answer(work)
        except RocklingError as error:
            log.warning("Cannot load %s again: %s", name, error.message)

    def _keep_loaded(self) -> None:
        loaded = {it.name: it for it in self._workers.loaded() if not it.use.auxiliary}
        for name, model in self._library.models.items():
            if name in self._tasks:
                continue
            if name not in loaded and model.settings.residency.pinned:
                self._begin(name, self._load_pinned(model))
            elif name in loaded and self._may_move(model, loaded[name]):
                self._begin(name, self._move(loaded[name]))

    async def _load_expected(self, model: Model) -> None:
        if any(map(self._workers.has_room_for, self._workers.plans(model)[:1])):
            with suppress(RocklingError):  # The request itself will hear of it.
                await self._inference.answer(Preload(model.name, _own_request("normal")))

    async def _load_pinned(self, model: Model) -> None:
        known = self._workers.problem(model)
        try:
            await self._inference.answer(Preload(model.name, _own_request("normal"), afresh=True))
        except RocklingError as error:
            if not known:
                log.error("Cannot load the pinned %s: %s", model.name, error.message)
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    def _may_move(self, model: Model, now: LoadedModel) -> bool:
        """To its best engine: beside its present worker, or in a quiet moment in place of that."""
        is_settled = now.state == "ready" and not self._tasks.keys() & now.shared_with
        if not (is_settled and has_second_choice(model)):
            return False
        best = self._workers.due_plan(now.name)
        is_quiet = self._tracker.idle_seconds > _QUIET_SECONDS
        return best is not None and self._workers.has_room_for(best, replacing=is_quiet)

    async def _move(self, now: LoadedModel) -> None:
        """If the best engine fails again, the model falls back as for any request."""
        moving = [now]
        if (best := self._workers.due_plan(now.name)) and not self._workers.has_room_for(best):
            moving = [it for it in self._workers.loaded() if it.plan == now.plan]
            for it in moving:
                await self._workers.unload(it.name)
        for it in moving:
            priority: Priority = "normal" if it.pinned else "low"
            await self._load_again(it.name, priority, it.use.keep_alive, it.use.last_used)

    async def _resume(self) -> None:
        started = time.monotonic()
        for place, (name, named) in enumerate(list(self._untried.items())):
            model = self._library.models.get(name)
            if model and all(map(self._workers.has_room_for, self._workers.plans(model)[:1])):
                # Each counts as used a moment before the last, so that they keep their order.
                keep_alive, used_at = math.inf if named == -1 else named, started - place / 1000
                if not self._workers.loaded(name):
                    await self._load_again(name, "low", keep_alive, used_at)
            del self._untried[name]

    def _loaded(self) -> _Loaded:
        return {
            it.name: -1 if it.use.keep_alive == math.inf else it.use.keep_alive
            for it in sorted(self._workers.loaded(), key=lambda it: -it.use.last_used)
            if it.state == "ready" and it.plan.device
        }

    async def _write(self, loaded: _Loaded) -> None:
        self._saved = loaded
        with suppress(OSError):
            await asyncio.to_thread(write_sealed, self._file, loaded)

    def _stale_prompt(self) -> tuple[SystemPrompt, str] | None:
        for prompt in self._cache.system_prompts.known:
            if prompt.steady and (model := self._cache.model_of(prompt)):
                setup = self._cache.setup_of(model)
                if setup != prompt.computed_on and self._may_warm(model):
                    return prompt, setup
        return None

    def _may_warm(self, model: Model) -> bool:
        """Only the active model is worth unloading another for."""
        plans = self._workers.plans(model)
        if not plans or plans[0].device is None:  # Another server runs it.
            return False
        return model is self._library.active or self._workers.has_room_for(plans[0], replacing=True)

    async def _warm(self, prompt: SystemPrompt, setup: str) -> None:
        try:
            for question in _QUESTIONS:
                stats = _own_request("low")
                asking = self._inference.generate(prompt.request(question), stats, is_own=True)
                async with self._tracker.track(stats), asking as reply:
                    await reply.preview()
        except RocklingError as error:
            log.info("Could not compute a known prompt for %s: %s", stats.model, error.code)
        else:
            log.info("Computed a known prompt for %s", stats.model)
        prompt.computed_on = setup


def _own_request(priority: Priority) -> RequestStats:
    return RequestStats(secrets.token_hex(12), route="warming", key="Rockling", priority=priority)
