"""What has gone wrong with each plan, and when it is worth another try."""

import logging
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from appliance.core.errors import RocklingError, UnavailableError, UnreachableError
from appliance.workers.plans import Plan

log = logging.getLogger(__name__)

_FREE_TRIES = 3
# After those, the first and the longest pause. Each is twice the one before.
_REST_SECONDS = 5, 300
# A try that nobody has asked for may unload the engine that works, or fail a caller.
_RETRY_SECONDS = 1800, 86400
_SOON_SECONDS = 5


class Trouble(NamedTuple):
    error: RocklingError
    since: float
    # Workers that have died or not loaded, with no reply in between.
    failures: int

    @property
    def is_outage(self) -> bool:
        return isinstance(self.error, UnreachableError)

    @property
    def is_crash_loop(self) -> bool:
        return self.failures >= _FREE_TRIES


class Health:
    """A finished reply ends a plan's trouble. A changed file or setting makes a new plan."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.troubles: dict[Plan, Trouble] = {}
        self._clock = clock

    def note(self, plan: Plan, error: RocklingError, *, worker_failed: bool = False) -> None:
        earlier = self.troubles.get(plan)
        failures = (earlier.failures if earlier else 0) + worker_failed
        # A new error, since the one that is raised holds on to its request through its traceback.
        trouble = self.troubles[plan] = Trouble(type(error)(error.message), self._clock(), failures)
        if trouble.is_outage and not (earlier and earlier.is_outage):
            log.warning("%s is out of reach", plan.model)  # A server's words could quote a prompt.

    def recovered(self, plan: Plan) -> None:
        if (trouble := self.troubles.pop(plan, None)) and trouble.is_outage:
            log.info("%s takes requests again", plan.model)

    def keep_only(self, plans: Collection[Plan]) -> None:
        self.troubles = {plan: it for plan, it in self.troubles.items() if plan in plans}

    def refusal(self, plan: Plan) -> UnavailableError | None:
        """Keeps a model that fails again and again from taking the board with it."""
        trouble = self.troubles.get(plan)
        if not (trouble and trouble.is_crash_loop):
            return None
        seconds = self._seconds_left(trouble, *_REST_SECONDS)
        if seconds <= 0:
            return None
        return UnavailableError(
            f"{plan.model} has failed {trouble.failures} times in a row, and rests for "
            f"{seconds} s. {trouble.error.message}",
            retry_after=seconds,
        )

    def is_due(self, plan: Plan) -> bool:
        """Whether to try it although no request asks for it."""
        trouble = self.troubles.get(plan)
        return not trouble or self._seconds_left(trouble, *_RETRY_SECONDS) <= 0

    def _seconds_left(self, trouble: Trouble, first: int, longest: int) -> int:
        doublings = trouble.failures - _FREE_TRIES
        pause = min(first << doublings, longest) if doublings >= 0 else _SOON_SECONDS
        return math.ceil(trouble.since + pause - self._clock())
