"""Keeping a model that fails again and again from taking the board with it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from appliance.core.errors import RocklingError, UnavailableError
from appliance.workers.plans import Plan

_FREE_TRIES = 3
_FIRST_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 300


class _Streak(NamedTuple):
    plan: Plan
    failures: int
    reason: str
    retry_at: float


class Backoff:
    """A finished reply ends a streak of failures, and so does a change of file or settings."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._streaks: dict[tuple[str, str], _Streak] = {}

    def failed(self, plan: Plan, error: RocklingError) -> None:
        failures = streak.failures + 1 if (streak := self._streak(plan)) else 1
        doublings = min(failures - _FREE_TRIES, 16)
        pause = min(_FIRST_PAUSE_SECONDS * 2**doublings, _LONGEST_PAUSE_SECONDS)
        retry_at = self._clock() + (pause if doublings >= 0 else 0)
        self._streaks[plan.model, plan.engine] = _Streak(plan, failures, error.message, retry_at)

    def succeeded(self, plan: Plan) -> None:
        self._streaks.pop((plan.model, plan.engine), None)

    def refusal(self, plan: Plan) -> UnavailableError | None:
        streak = self._streak(plan)
        if streak is None or streak.retry_at <= self._clock():
            return None
        seconds = math.ceil(streak.retry_at - self._clock())
        return UnavailableError(
            f"{plan.model} has failed {streak.failures} times in a row, and rests for {seconds} s. "
            f"{streak.reason}",
            retry_after=seconds,
        )

    def trouble(self, plan: Plan) -> str | None:
        streak = self._streak(plan)
        if streak is None or streak.failures < _FREE_TRIES:
            return None
        return f"It has failed {streak.failures} times in a row. {streak.reason}"

    def _streak(self, plan: Plan) -> _Streak | None:
        streak = self._streaks.get((plan.model, plan.engine))
        return streak if streak and streak.plan == plan else None
