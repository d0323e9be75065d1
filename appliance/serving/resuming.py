"""Loading again, at start, the models that were loaded when the daemon stopped or lost power."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import RocklingError
from appliance.core.state_file import read_sealed, sync, write_sealed
from appliance.engines.priority import JobRank, work_left
from appliance.engines.registry import spec_of
from appliance.models.library import Library
from appliance.workers.manager import WorkerManager

log = logging.getLogger(__name__)

# Each model, the last used first, with the `keep_alive` that an app has named. -1 is forever.
_Loaded = dict[str, float | None]


class Resuming:
    def __init__(self, file: Path, library: Library, residency: WorkerManager) -> None:
        self._file = file
        self._library = library
        self._residency = residency
        self._residents = residency.pool.scheduler.residents
        self._saved: _Loaded = {}
        self._untried: _Loaded = {}
        self._task: asyncio.Task[None] | None = None

    def start(self) -> bool:
        """Whether there is anything to load."""
        if loaded := read_sealed(self._file, _Loaded):
            with suppress(OSError):
                self._file.unlink()  # Or a model that brings the board down would at every boot.
                sync(self._file.parent)
                self._untried = loaded
                self._task = asyncio.create_task(self._load_all())
        return self._task is not None

    async def save(self) -> None:
        """To spare an SD card, a change of order alone is not written."""
        if (loaded := self._loaded()) != self._saved:
            await self._write(loaded)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if (loaded := self._loaded() | self._untried) or self._saved:
            await self._write(loaded)

    async def _write(self, loaded: _Loaded) -> None:
        self._saved = loaded
        with suppress(OSError):
            await asyncio.to_thread(write_sealed, self._file, loaded)

    def _loaded(self) -> _Loaded:
        return {
            it.plan.model: -1 if it.keep_alive == math.inf else it.keep_alive
            for it in sorted(self._residents.values(), key=lambda it: -it.last_used)
            if it.state == "ready" and spec_of(it.plan.engine).device
        }

    async def _load_all(self) -> None:
        started = time.monotonic()
        for place, (name, named) in enumerate(list(self._untried.items())):
            try:
                # Each counts as used a moment before the last, so that they keep their order.
                await self._load(name, math.inf if named == -1 else named, started - place / 1000)
            except RocklingError as error:
                log.warning("Cannot load %s again: %s", name, error.message)
            del self._untried[name]

    async def _load(self, name: str, keep_alive: float | None, last_used: float) -> None:
        if name in self._residents or not (model := self._library.models.get(name)):
            return
        if all(map(self._residency.pool.has_room_for, self._residency.plans(model)[:1])):
            standing = JobRank("low", work_left(0, 0))
            async with self._residency.lease(model, keep_alive, rank=standing):
                pass
            if resident := self._residents.get(name):
                resident.last_used = last_used
