"""The time by which logins and links expire. It starts from the wall clock, but never steps.

Within one boot it follows the kernel's uptime, across restarts too. Only how long the board was
off has to be taken from the wall clock, which may learn that long after the start.
"""

import logging
import time

import msgspec
from msgspec import Struct
from sqlmodel import Session, select

from appliance.board.boot import boot_id, uptime
from appliance.core.errors import RocklingError
from appliance.store.database import Database
from appliance.store.tables import ConfigRow, KeyRow, LoginRow, PasswordRow

log = logging.getLogger(__name__)

LINK_SECONDS = 86400

# Among the settings, so that it is saved, backed up and recovered with the times that it explains.
_ROW = "(clock)"
# Each save also costs a backup, so an idle board does it no more often than it makes one anyway.
_SAVE_SECONDS = 86400
_SMALLEST_STEP = 60


class _ClockState(Struct, frozen=True):
    boot: str | None = None
    # When Rockling first started in this boot.
    start: float = 0
    uptime: float = 0
    now: float = 0
    # How far the wall clock is ahead.
    offset: float = 0

    def on_the_wall(self, moment: float) -> float:
        """For an earlier boot's moment, a step forward is time that passed with the power off."""
        return moment + (self.offset if moment > self.start else min(self.offset, 0))


class SteadyClock:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._saved = _ClockState()

    async def load(self) -> None:
        """Comes before anything reads a stored time."""
        self._saved = await self._database.run(_resume, urgent=True)

    def now(self) -> float:
        return self._read().now

    def on_the_wall(self, moment: float) -> float:
        """What the wall clock would have shown, had it always been set as it is now."""
        return self._read().on_the_wall(moment)

    def has_expired(self, began: float, expires: float) -> bool:
        reading = self._read()
        return reading.now + reading.offset - reading.on_the_wall(began) >= expires - began

    async def tend(self) -> None:
        reading = self._read()
        step, age = abs(reading.offset - self._saved.offset), reading.now - self._saved.now
        if step > _SMALLEST_STEP or age > _SAVE_SECONDS:
            await self.save()

    async def save(self) -> None:
        self._saved = reading = self._read()
        try:
            await self._database.run(lambda session: _store(session, reading), urgent=True)
        except RocklingError as error:
            log.warning("Cannot record the time: %s", error.message)

    def _read(self) -> _ClockState:
        since_boot, saved = uptime(), self._saved
        now = saved.now + since_boot - saved.uptime
        if abs((offset := time.time() - now) - saved.offset) < 1:
            offset = saved.offset  # Or a time would be shown a little differently each time.
        return _ClockState(saved.boot, saved.start, since_boot, now, offset)


def _resume(session: Session) -> _ClockState:
    row = session.get(ConfigRow, _ROW)
    last = msgspec.convert(row.value, _ClockState) if row else _ClockState()
    boot = boot_id()
    if boot and boot == last.boot:
        return last
    # A board without a battery wakes up in the past.
    now = max(time.time(), last.now + last.offset, *_move_to_the_wall(session, last))
    _store(session, first := _ClockState(boot, now, uptime(), now, time.time() - now))
    return first


def _move_to_the_wall(session: Session, last: _ClockState) -> list[float]:
    """Corrects the stored times by the steps of the last boot, and returns those that are past."""
    past = []

    def moved(began: float, expires: float) -> tuple[float, float]:
        past.append(moment := last.on_the_wall(began))
        return moment, moment + expires - began

    for login in session.exec(select(LoginRow)).all():
        login.added, login.expires = moved(login.added, login.expires)
    for row in session.exec(select(PasswordRow)).all():
        if row.link:
            _, row.link_expires = moved(row.link_expires - LINK_SECONDS, row.link_expires)
    for key in session.exec(select(KeyRow)).all():
        if key.last_used:
            key.last_used, _ = moved(key.last_used, key.last_used)
    return past


def _store(session: Session, reading: _ClockState) -> None:
    session.merge(ConfigRow(name=_ROW, value=msgspec.to_builtins(reading)))
