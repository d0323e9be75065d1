"""The copies of the database in `backups/`, and putting one in a damaged database's place."""

import logging
import sqlite3
from contextlib import closing, suppress
from datetime import date, datetime
from pathlib import Path

from appliance.core.home import BACKUPS, DAMAGE_DAYS, DAMAGE_DAYS_TOLD, DAMAGE_NOTE, DAMAGED
from appliance.core.state_file import write_file
from appliance.store.damage import damage_in, identity_of, serial_of
from appliance.store.safety_copy import Snapshot

log = logging.getLogger(__name__)

LOST_TRANSACTIONS = "it had lost its latest changes"

_DAYS_KEPT = 7
_SAVED = (
    "Keys, logins, the password and the appliance's settings are up to date, but changes to the "
    "models may be lost."
)
_UNSAVED = "Later changes are lost, even to keys, logins, the password and the settings."


class Backups:
    """Blocks."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._folder = database.with_name(BACKUPS)

    def newest_first(self, kind: str = "*") -> list[Path]:
        """By what they hold, since the date in a name is only as good as the clock was."""
        files = self._folder.glob(f"{kind}-[0-9]*.db")
        return sorted(files, key=lambda it: (_serial(it), "daily" in it.name, it), reverse=True)

    @property
    def due(self) -> bool:
        return not self._todays().exists()

    def is_ahead_of(self, database: sqlite3.Connection) -> bool:
        """Whether the newest daily backup has transactions that the database has lost."""
        own = (it for it in self.newest_first("daily") if _identity(it) == identity_of(database))
        if not (backup := next(filter(_is_intact, own), None)):
            return False
        with _opened(backup) as copy:
            return _progress(copy) > _progress(database)

    def write_daily(self, image: bytes) -> None:
        todays = self._todays()
        if _serial(todays) == 0:  # Without a serial, nothing proves that it is the older.
            todays.rename(todays.with_stem(f"{todays.stem}-before-upgrade"))
        self._folder.mkdir(exist_ok=True)
        write_file(todays, image)
        for old in [it for it in self.newest_first("daily") if it != todays][_DAYS_KEPT - 1 :]:
            old.unlink()
        for file in self._database.parent.glob(f"{DAMAGED}/*/{DAMAGE_DAYS}"):
            days, today = file.read_bytes().split(), str(date.today()).encode()
            if today not in days and len(days) <= DAMAGE_DAYS_TOLD:
                write_file(file, b"\n".join([*days, today]))

    def write_before_upgrade(self, image: bytes, revision: str) -> None:
        self._folder.mkdir(exist_ok=True)
        write_file(self._folder / f"schema-{revision}.db", image)

    def recover(self, damage: str, copy: Snapshot | None) -> None:
        """Set the database aside, and put the newest sound backup in its place."""
        backups = self.newest_first()
        if copy:
            backups.sort(key=lambda it: _identity(it) != copy.identity)
        backup = next(filter(_is_intact, backups), None)
        if backup:
            made = datetime.fromtimestamp(backup.stat().st_mtime)
            outcome = f"The backup of {made:%Y-%m-%d %H:%M} took its place."
        else:
            outcome = "No backup was usable."
        message = f"The database was damaged ({damage}). {outcome} "
        message += _SAVED if copy else _UNSAVED

        # An interrupted recovery leaves no database, so the next start takes it up again.
        folder = self._leave_note(message)
        for suffix in ("", "-wal", "-shm", "-journal"):
            name = self._database.name + suffix
            with suppress(FileNotFoundError):
                self._database.with_name(name).rename(folder / name)
        if backup:
            write_file(self._database, backup.read_bytes())
        log.error("%s What was left of it is in %s", message, folder)

    def report_loss(self) -> None:
        message = f"The database was damaged ({LOST_TRANSACTIONS}). {_SAVED}"
        log.error("%s", message)
        with suppress(OSError):  # A full disk must not keep the daemon from starting.
            self._leave_note(message)

    def _leave_note(self, message: str) -> Path:
        folder = self._database.with_name(DAMAGED) / f"{datetime.now():%Y-%m-%dT%H.%M.%S.%f}"
        folder.mkdir(parents=True, exist_ok=True)
        write_file(folder / DAMAGE_NOTE, message.encode())
        write_file(folder / DAMAGE_DAYS, str(date.today()).encode())
        return folder

    def _todays(self) -> Path:
        return self._folder / f"daily-{date.today()}.db"


def _opened(backup: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{backup.absolute().as_uri()}?mode=ro&immutable=1", uri=True))


def _is_intact(backup: Path) -> bool:
    with suppress(sqlite3.Error, OSError), _opened(backup) as copy:
        return backup.stat().st_size > 0 and not damage_in(copy)
    return False


def _serial(backup: Path) -> int:
    with suppress(sqlite3.Error, ValueError), _opened(backup) as copy:
        return serial_of(copy)
    return -1


def _identity(backup: Path) -> int | None:
    with suppress(sqlite3.Error, ValueError), _opened(backup) as copy:
        return identity_of(copy)
    return None


def _progress(connection: sqlite3.Connection) -> tuple[int, int]:
    """The first release counted no transactions, but its revocations only ever add up too."""
    (revoked,) = connection.execute("SELECT count(*) FROM key WHERE revoked").fetchone()
    return serial_of(connection), revoked
