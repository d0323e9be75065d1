"""Loading pinned models: at start, and again whenever one has gone."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from appliance.core.errors import RocklingError
from appliance.workers.scheduler import Scheduler

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 10


class Pins:
    def __init__(
        self, scheduler: Scheduler, lease: Callable[[str], AbstractAsyncContextManager[object]]
    ) -> None:
        self.failures: dict[str, str] = {}
        self._scheduler = scheduler
        self._lease = lease
        self._loading: dict[str, asyncio.Task[None]] = {}

    def load_missing(self) -> None:
        pinned = self._scheduler.pinned
        self.failures = {name: why for name, why in self.failures.items() if name in pinned}
        self._loading = {name: task for name, task in self._loading.items() if not task.done()}
        for name in pinned - self._scheduler.residents.keys() - self._loading.keys():
            self._loading[name] = asyncio.create_task(self._load(name))

    async def close(self) -> None:
        for task in self._loading.values():
            task.cancel()
        await asyncio.gather(*self._loading.values(), return_exceptions=True)

    async def _load(self, name: str) -> None:
        try:
            async with self._lease(name):
                self.failures.pop(name, None)
        except RocklingError as error:
            if name not in self.failures:
                log.error("Cannot load the pinned %s: %s", name, error.message)
            self.failures[name] = error.message
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
