"""Models whose server or node has stopped answering, watched until it answers again."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from appliance.core.errors import UnreachableError
from appliance.engines.registry import spec_of
from appliance.workers.health import Backoff
from appliance.workers.plans import Plan

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 3


class _Outage(NamedTuple):
    error: UnreachableError
    plans: list[Plan]
    watch: asyncio.Task[None]


class Outages:
    """The looking is done in the background, so that no request has to wait to find out."""

    def __init__(self, backoff: Backoff, plans_of: Callable[[str], list[Plan]]) -> None:
        self._backoff = backoff
        self._plans_of = plans_of
        self._outages: dict[str, _Outage] = {}

    def of(self, model: str) -> UnreachableError | None:
        return self._outages[model].error if model in self._outages else None

    def begin(self, model: str, error: UnreachableError) -> None:
        if model not in self._outages and (plans := self._plans_of(model)):
            log.warning("%s is out of reach", model)  # The server's own words could quote a prompt.
            watch = asyncio.create_task(self._watch(model, plans))
            self._outages[model] = _Outage(UnreachableError(error.message), plans, watch)

    def end(self, model: str) -> None:
        if outage := self._outages.pop(model, None):
            log.info("%s takes requests again", model)
            outage.watch.cancel()
            for plan in outage.plans:
                self._backoff.succeeded(plan)

    def follow_library(self) -> None:
        """A model with a new address starts afresh."""
        for model, outage in list(self._outages.items()):
            if outage.plans != self._plans_of(model):
                self._outages.pop(model).watch.cancel()

    async def close(self) -> None:
        watches = [outage.watch for outage in self._outages.values()]
        for watch in watches:
            watch.cancel()
        await asyncio.gather(*watches, return_exceptions=True)

    async def _watch(self, model: str, plans: list[Plan]) -> None:
        looks = [
            partial(look, plan.load) for plan in plans if (look := spec_of(plan.engine).answers)
        ]
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            if all([await look() for look in looks]):
                self.end(model)
                return
