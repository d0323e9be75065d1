"""The owner's password, the one-time link that sets it, and the limit on guesses."""

import asyncio
import logging
import math
import time
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from sqlmodel import Session, delete, select

from appliance.access.addresses import Address, is_at_home
from appliance.access.clock import LINK_SECONDS, SteadyClock
from appliance.access.logins import Logins
from appliance.access.secret import digest, new_secret, same
from appliance.core.errors import BusyError, ForbiddenError, InvalidRequestError, UnauthorizedError
from appliance.core.units import format_duration
from appliance.store.database import Database
from appliance.store.tables import PasswordRow

log = logging.getLogger(__name__)

_SHORTEST, _LONGEST = 8, 1000

_FREE_ATTEMPTS = 5
_FREE_ATTEMPTS_FOR_THE_WHOLE_HOME = 50
_FIRST_WAIT, _LONGEST_WAIT = 5, 900
_FORGOTTEN_AFTER = 86400


class _Failures(NamedTuple):
    attempts: int
    latest: float


class Throttle:
    """Slows the guessing of the password, without letting a stranger lock the household out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures: dict[str, _Failures] = {}

    def attempt(self, client: Address | None) -> None:
        """Counts as wrong until `reset`, so that a burst gets no more tries than a queue."""
        now, free = self._clock(), _free_attempts(client)
        self._failures = {
            who: entry
            for who, entry in self._failures.items()
            if now - entry.latest < _FORGOTTEN_AFTER
        }
        failures = {who: self._failures.get(who, _Failures(0, now)) for who in free}
        wait = max(t.latest + _wait(t.attempts - free[who]) for who, t in failures.items())
        if wait > now:
            seconds = math.ceil(wait - now)
            raise BusyError(
                f"There have been too many wrong passwords. Try again in "
                f"{format_duration(seconds)}, or set a new one with `rockling admin-link`.",
                retry_after=seconds,
            )
        self._failures |= {
            who: _Failures(entry.attempts + 1, now) for who, entry in failures.items()
        }

    def reset(self, client: Address | None) -> None:
        for who in _free_attempts(client):
            self._failures.pop(who, None)


def _free_attempts(client: Address | None) -> dict[str, int]:
    """Addresses are cheap, so all strangers count as one, and the home has a total too."""
    if is_at_home(client):
        return {str(client): _FREE_ATTEMPTS, "home": _FREE_ATTEMPTS_FOR_THE_WHOLE_HOME}
    return {"strangers": _FREE_ATTEMPTS}


def _wait(excess: int) -> int:
    return 0 if excess < 0 else min(_FIRST_WAIT << excess, _LONGEST_WAIT)


class Password:
    def __init__(self, database: Database, logins: Logins, clock: SteadyClock) -> None:
        self._database = database
        self._logins = logins
        self._clock = clock
        self._row = PasswordRow()
        self._throttle = Throttle()
        # A link works once, and a hash takes 64 MiB.
        self._one_at_a_time = asyncio.Lock()

    @property
    def is_set(self) -> bool:
        return bool(self._row.argon2)

    async def load(self) -> None:
        stored = await self._database.run(lambda session: session.exec(select(PasswordRow)).first())
        self._row = stored or PasswordRow()

    async def new_link(self) -> tuple[str, float]:
        """Its secret and when it expires. The link before it stops working."""
        secret, expires = new_secret(), self._clock.now() + LINK_SECONDS
        async with self._one_at_a_time:
            await self._store(
                PasswordRow(argon2=self._row.argon2, link=digest(secret), link_expires=expires)
            )
        return secret, time.time() + LINK_SECONDS

    async def check(self, password: str, client: Address | None) -> None:
        if not self.is_set:
            raise UnauthorizedError(
                "There is no password yet. Set one with the link that `rockling admin-link` prints."
            )
        self._throttle.attempt(client)
        async with self._one_at_a_time:
            if not await self._is_right(password, client):
                raise UnauthorizedError(
                    "The password is wrong. To set a new one, run `rockling admin-link`.",
                    param="password",
                )
        self._throttle.reset(client)

    def check_link(self, link: str) -> None:
        secret, expires = link.rpartition("#")[2].strip(), self._row.link_expires
        has_expired = self._clock.has_expired(expires - LINK_SECONDS, expires)
        if not same(digest(secret), self._row.link) or has_expired:
            raise ForbiddenError(
                "This link has been used, replaced or cut short, or is more than a day old. "
                "Get a new one with `rockling admin-link`.",
                param="link",
            )

    async def set_by_link(self, link: str, password: str, client: Address | None) -> None:
        async with self._one_at_a_time:
            self.check_link(link)
            _check_length(password)
            await self._replace(password, client)

    async def change(self, current: str, password: str, client: Address | None) -> None:
        _check_length(password)
        self._throttle.attempt(client)
        async with self._one_at_a_time:
            if not await self._is_right(current, client):
                raise ForbiddenError(
                    "The current password is wrong. Without it, use `rockling admin-link`.",
                    param="current",
                )
            await self._replace(password, client)

    async def _is_right(self, password: str, client: Address | None) -> bool:
        if not (is_right := await asyncio.to_thread(_matches, self._row.argon2, password)):
            log.warning("A wrong password came from %s", client or "behind a proxy")
        return is_right

    async def _replace(self, password: str, client: Address | None) -> None:
        hashed = await asyncio.to_thread(_hash, password)
        await self._logins.end_all()
        await self._store(PasswordRow(argon2=hashed))
        self._throttle.reset(client)

    async def _store(self, row: PasswordRow) -> None:
        def write(session: Session) -> None:
            session.exec(delete(PasswordRow))
            session.add(row)

        await self._database.run(write, urgent=True)
        self._row = row


def _normalised(typed: str) -> str:
    """Keyboards differ in how they compose an accent, and a phone's adds a space."""
    return unicodedata.normalize("NFKC", typed).strip()


def _check_length(password: str) -> None:
    if not _SHORTEST <= len(_normalised(password)) <= _LONGEST:
        raise InvalidRequestError(
            f"A password has {_SHORTEST} to {_LONGEST} characters. A few words make a good one.",
            param="password",
        )


def _hash(password: str) -> str:
    from argon2 import PasswordHasher

    return PasswordHasher().hash(_normalised(password))


def _matches(hashed: str, password: str) -> bool:
    from argon2 import PasswordHasher, exceptions

    try:
        return PasswordHasher().verify(hashed, _normalised(password))
    except (exceptions.VerificationError, exceptions.InvalidHashError):
        return False
