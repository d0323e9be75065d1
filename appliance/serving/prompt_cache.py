"""The daemon's part in the prompt cache: its limits, its clock, and the known system prompts."""

import asyncio
import hashlib
import math
import time
from contextlib import suppress
from pathlib import Path

from appliance import __version__
from appliance.core.errors import RocklingError
from appliance.core.request import Request
from appliance.core.state_file import read_sealed, write_sealed
from appliance.core.units import MB
from appliance.engines.prompt_cache.folder import CacheFolder, entries_in, erase, erase_strays
from appliance.engines.protocol import CacheLimits
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.names import DEFAULT, normalise, parse_reference
from appliance.serving.system_prompts import SystemPrompt, SystemPrompts
from appliance.serving.tracker import RequestStats
from appliance.store.config import Configuration
from appliance.workers.manager import WorkerManager

# A system prompt with a clock in it is new at every request.
_SECONDS_BETWEEN_WRITES = 3600


class CacheManager:
    def __init__(
        self, root: Path, config: Configuration, library: Library, workers: WorkerManager
    ) -> None:
        self.folder = CacheFolder(root, self._now)
        self._epoch = _epoch_at(time.time())
        self._config = config
        self._library = library
        self._workers = workers
        self._file = root / "preambles"
        self.system_prompts = SystemPrompts(read_sealed(self._file, list[SystemPrompt]) or [])
        self._saved, self._saved_at = self._summary(), time.monotonic()
        self._tidied_for: object = None
        self._files_lock = asyncio.Lock()
        self._was_enabled = config.current.cache
        workers.limit_caches(self.limits)

    @property
    def limits(self) -> CacheLimits:
        config = self._config.current
        quota = config.cache_disk_mb * MB if config.cache else 0
        daily = config.cache_daily_mb * MB
        return CacheLimits(str(self.folder.root), config.cache, quota, daily, self._epoch)

    async def resume_clock(self) -> None:
        """After a boot in the past, what is stored would otherwise outrank all that is new."""
        stored = await asyncio.to_thread(self.folder.last_use)
        self._advance_clock(max([stored, *(it.demand.last for it in self.system_prompts.known)]))
        self._workers.limit_caches(self.limits)

    def note(
        self, request: Request, model: Model, stats: RequestStats, owners_text: int | None
    ) -> None:
        if self._config.current.cache and stats.first_token:
            self.system_prompts.note(request, stats, self.setup_of(model), self._now(), owners_text)

    def model_of(self, prompt: SystemPrompt) -> Model | None:
        with suppress(RocklingError):
            reference = parse_reference(prompt.model)
            if (model := self._library.find(reference.model)) and reference.adapter:
                model.adapter(reference.adapter)  # Raises if it has been removed.
            return model
        return None

    def setup_of(self, model: Model) -> str:
        """Changes with whatever may make the model's saved states useless."""
        loads = [plan.load for plan in self._workers.plans(model)[:1]]
        replying, adapters = model.settings.replying, [it.stamp for it in model.adapters.values()]
        setup = (
            __version__,
            loads,
            adapters,
            replying.adapter,
            replying.messages,
            replying.template,
            replying.think,
            replying.short_tools,
        )
        return hashlib.sha256(repr(setup).encode()).hexdigest()[:16]

    async def clear(self) -> None:
        self.system_prompts = SystemPrompts([])
        self._workers.clear_caches()
        async with self._files_lock:
            await asyncio.to_thread(self.folder.keep_only, [])
        await self.save()

    async def tend(self) -> None:
        """Follow the wall clock, the settings and the library."""
        self._advance_clock(time.time())
        self._workers.limit_caches(limits := self.limits)
        was_enabled, self._was_enabled = self._was_enabled, limits.enabled
        if was_enabled and not limits.enabled:
            await self.clear()
        async with self._files_lock:
            models = {file.path for file in self._library.all_files()}
            unloaded = models - {it.plan.file.path for it in self._workers.loaded()}
            # Changes are counted, since a file may have come and gone since the last look.
            if self._tidied_for != (state := (limits.quota, self._library.changes, unloaded)):
                self._tidied_for = state
                await asyncio.to_thread(self._tidy, limits.quota, models, unloaded)
        for prompt in self.system_prompts.known:
            if normalise(prompt.model) != DEFAULT and not self.model_of(prompt):
                self.system_prompts.forget(prompt)
        if self._summary() != self._saved or (
            time.monotonic() > self._saved_at + _SECONDS_BETWEEN_WRITES
        ):
            await self.save()

    async def save(self) -> None:
        self._saved, self._saved_at = self._summary(), time.monotonic()
        async with self._files_lock:
            await asyncio.to_thread(self._write, self._worth_saving())

    def _now(self) -> float:
        return time.monotonic() + self._epoch

    def _advance_clock(self, moment: float) -> None:
        self._epoch = max(self._epoch, _epoch_at(moment))

    def _worth_saving(self) -> list[SystemPrompt]:
        return [it for it in self.system_prompts.known if it.steady] if self.limits.quota else []

    def _summary(self) -> list[tuple[str, str]]:
        return sorted((it.model, it.computed_on) for it in self._worth_saving())

    def _tidy(self, quota: int, models: set[Path], unloaded: set[Path]) -> None:
        self.folder.keep_only(models if quota else [])
        for model in models:
            entries = entries_in(place := self.folder.place_of(model))
            if model in unloaded:  # A killed worker leaves its drafts.
                erase_strays(place, entries)
            for head, entry in entries.items():
                if entry.prefix.adapter and Path(entry.prefix.adapter) not in models:
                    erase(head)
        with suppress(OSError), self.folder.locked():
            for head in self.folder.surplus(quota) or []:
                erase(head)

    def _write(self, system_prompts: list[SystemPrompt]) -> None:
        with suppress(OSError):
            if not system_prompts:
                self._file.unlink()
            else:
                self.folder.root.mkdir(0o700, exist_ok=True)
                write_sealed(self._file, system_prompts)


def _epoch_at(now: float) -> int:
    """In whole seconds, so that workers need not hear of every jitter."""
    return math.ceil(now - time.monotonic())
