"""The copies of the database in `backups/`, and putting one in a damaged database's place."""

import logging
import os
import sqlite3
from contextlib import closing, suppress
from datetime import date, datetime
from pathlib import Path

from appliance.home import BACKUPS, DAMAGE_NOTE, DAMAGED
from appliance.store.damage import damage_in

log = logging.getLogger(__name__)

_DAYS_KEPT = 7


class Backups:
    """Blocks."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._folder = database.with_name(BACKUPS)

    def newest_first(self) -> list[Path]:
        return [*self._named("daily"), *self._named("schema")]

    @property
    def due(self) -> bool:
        return not self._todays().exists()

    def write_daily(self, image: bytes) -> None:
        _write(self._todays(), image)
        for old in self._named("daily")[_DAYS_KEPT:]:
            old.unlink()

    def write_before_upgrade(self, image: bytes, revision: str) -> None:
        _write(self._folder / f"schema-{revision}.db", image)

    def recover(self, damage: str) -> None:
        """Set the database aside, and put the newest sound backup in its place."""
        backup = next(filter(_is_sound, self.newest_first()), None)
        if backup:
            made = datetime.fromtimestamp(backup.stat().st_mtime)
            outcome = f"The backup of {made:%Y-%m-%d %H:%M} took its place; later changes are lost."
        else:
            outcome = "No backup was usable, so the settings, the keys and the password are lost."
        story = f"The database was damaged ({damage}). {outcome}"

        # An interrupted recovery leaves no database, so the next start takes it up again.
        folder = self._database.with_name(DAMAGED) / f"{datetime.now():%Y-%m-%dT%H.%M.%S.%f}"
        _write(folder / DAMAGE_NOTE, story.encode())
        for suffix in ("", "-wal", "-shm", "-journal"):
            name = self._database.name + suffix
            with suppress(FileNotFoundError):
                self._database.with_name(name).rename(folder / name)
        if backup:
            _write(self._database, backup.read_bytes())
        log.error("%s What was left of it is in %s", story, folder)

    def _named(self, kind: str) -> list[Path]:
        return sorted(self._folder.glob(f"{kind}-[0-9]*.db"), reverse=True)

    def _todays(self) -> Path:
        """A board without a battery may wake up in the past, and the last name must stay newest."""
        return max([self._folder / f"daily-{date.today()}.db", *self._named("daily")])


def _is_sound(backup: Path) -> bool:
    address = f"{backup.absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error, OSError), closing(sqlite3.connect(address, uri=True)) as copy:
        return backup.stat().st_size > 0 and not damage_in(copy)
    return False


def _write(path: Path, content: bytes) -> None:
    """All or nothing, also when the power goes, and for the daemon's user alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
