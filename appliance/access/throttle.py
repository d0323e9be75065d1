"""Slows the guessing of the password, without letting a stranger lock the household out."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from appliance.access.addresses import Address, is_at_home
from appliance.core.errors import BusyError
from appliance.core.units import format_duration

_FREE_ATTEMPTS = 5
_FREE_ATTEMPTS_FOR_THE_WHOLE_HOME = 50
_FIRST_WAIT, _LONGEST_WAIT = 5, 900
_FORGOTTEN_AFTER = 86400


class _Attempts(NamedTuple):
    attempts: int
    latest: float


class Throttle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tallies: dict[str, _Attempts] = {}

    def attempt(self, client: Address | None) -> None:
        """Counts as wrong until `forgive`, so that a burst gets no more tries than a queue."""
        now, allowances = self._clock(), _allowances(client)
        self._tallies = {
            who: tally
            for who, tally in self._tallies.items()
            if now - tally.latest < _FORGOTTEN_AFTER
        }
        tallies = {who: self._tallies.get(who, _Attempts(0, now)) for who in allowances}
        wait = max(t.latest + _wait(t.attempts - allowances[who]) for who, t in tallies.items())
        if wait > now:
            seconds = math.ceil(wait - now)
            raise BusyError(
                f"There have been too many wrong passwords. Try again in "
                f"{format_duration(seconds)}, or set a new one with `rockling admin-link`.",
                retry_after=seconds,
            )
        self._tallies |= {who: _Attempts(tally.attempts + 1, now) for who, tally in tallies.items()}

    def forgive(self, client: Address | None) -> None:
        for who in _allowances(client):
            self._tallies.pop(who, None)


def _allowances(client: Address | None) -> dict[str, int]:
    """Addresses are cheap, so all strangers count as one, and the home has a total too."""
    if is_at_home(client):
        return {str(client): _FREE_ATTEMPTS, "home": _FREE_ATTEMPTS_FOR_THE_WHOLE_HOME}
    return {"strangers": _FREE_ATTEMPTS}


def _wait(excess: int) -> int:
    return 0 if excess < 0 else min(_FIRST_WAIT << excess, _LONGEST_WAIT)
