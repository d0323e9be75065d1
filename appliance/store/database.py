"""Opening the database, and running transactions away from the event loop."""

import asyncio
import logging
import re
import secrets
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from msgspec.structs import replace
from sqlalchemy import Engine, StaticPool, event
from sqlalchemy.exc import DatabaseError, IntegrityError
from sqlmodel import Session, create_engine

from appliance.core.children import run_module
from appliance.core.errors import ConflictError, DiskFullError, RocklingError
from appliance.core.home import BACKUPS
from appliance.core.units import MB
from appliance.store.backups import LOST_TRANSACTIONS, Backups
from appliance.store.damage import damage_in, identity_of, is_corruption, is_io_error, serial_of
from appliance.store.safety_copy import SafetyCopy, Snapshot, read_rows, write_rows

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# The newest migration. Revisions are numbered, so a later one is told without loading Alembic.
REVISION = "0001"
# Less than systemd allows for the start, so that the reason reaches the log.
_MIGRATION_SECONDS = 240


class _DamagedError(RocklingError):
    def __init__(self, path: Path, damage: str) -> None:
        super().__init__(
            f"{path} is damaged ({damage}). Rockling stops, and restores the last backup when it "
            "starts again."
        )


def _open(path: Path) -> sqlite3.Connection:
    # With an isolation level, the driver would leave schema changes outside the transaction.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    if shutil.disk_usage(path.parent).free < MB:
        # Needs no index file, so the daemon starts, serves and can be told to remove a model.
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
    return connection


def connect(path: Path) -> Engine:
    def configured() -> sqlite3.Connection:
        connection = _open(path)
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    engine = create_engine("sqlite://", creator=configured, poolclass=StaticPool)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _new_identity() -> int:
    return 1 + secrets.randbelow(2**31 - 1)  # The first release's is 0.


def _rows_changed(session: Session) -> int:
    return int(session.connection().exec_driver_sql("SELECT total_changes()").scalar_one())


class Database:
    def __init__(self, path: Path) -> None:
        self.on_damage: Callable[[RocklingError], None] = lambda _: None
        self._path = path
        self._backups = Backups(path)
        self._serial_backed_up: int | None = None
        self._safety_copy = SafetyCopy(path.parent)
        self._copied: Snapshot | None = None
        try:
            self._latest = self._start(self._safety_copy.read())
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None
        self._engine = connect(path)
        self._thread = ThreadPoolExecutor(1, "database")

    @property
    def identity(self) -> int:
        """Drawn at random for this home, and kept through restarts and recoveries."""
        return self._latest.identity

    async def run(self, work: Callable[[Session], Result], *, urgent: bool = False) -> Result:
        """Run `work` as one transaction. Transactions run in the order of these calls.

        `urgent` work takes effect even if the disk refuses it. It may change only the tables of
        the safety copy.
        """
        return await self._on_thread(lambda: self._transact(work, urgent))

    def confirm_saved(self) -> None:
        """After urgent work, for the owner to learn if a restart would undo it."""
        if self._latest.is_ahead and self._latest != self._copied:
            raise DiskFullError(
                f"The change is in effect, but a restart would undo it: the disk that holds "
                f"{self._path} is full or cannot be written. Free some space, and Rockling saves "
                "it within seconds."
            )

    async def catch_up(self) -> None:
        """Save what the disk has refused so far."""
        if self._latest.is_ahead or self._latest != self._copied:
            with suppress(RocklingError):
                await self.run(lambda _: None)

    async def back_up(self) -> None:
        """Writes only on a new day or after a change, to spare an SD card."""
        try:
            await self._on_thread(self._back_up)
        except (RocklingError, OSError, sqlite3.Error) as error:
            log.warning("The database was not backed up: %s", error)

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.dispose()

    async def _on_thread(self, work: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except _DamagedError as error:
            self.on_damage(error)
            raise

    def _transact(self, work: Callable[[Session], Result], urgent: bool) -> Result:
        try:
            with Session(self._engine, expire_on_commit=False) as session:
                if self._latest.is_ahead:
                    write_rows(session.connection(), self._latest.rows)
                before = _rows_changed(session)
                result = work(session)
                session.flush()
                self._commit(session, has_changed=_rows_changed(session) > before, urgent=urgent)
        except IntegrityError:
            raise ConflictError("Another change got in first. Try again.") from None
        except DatabaseError as error:
            raise self._explain(error.orig) from None
        return result

    def _commit(self, session: Session, *, has_changed: bool, urgent: bool) -> None:
        identity, serial = self._latest.identity, self._latest.serial
        rows = read_rows(session.connection())
        if rows != self._latest.rows:  # Damage must not reach the copy.
            self._check(cast(sqlite3.Connection, session.connection().connection.driver_connection))
        session.expunge_all()  # A rollback would empty the rows that the work returns.
        if not (has_changed or self._latest.is_ahead):
            self._copy(Snapshot(identity, serial, rows))
            return
        try:
            session.connection().exec_driver_sql(f"PRAGMA user_version = {serial + 1}")
            session.commit()
        except DatabaseError as error:
            if not is_io_error(error.orig) or (has_changed and not urgent):
                raise
            self._copy(Snapshot(identity, serial, rows, is_ahead=True))
        else:
            self._copy(Snapshot(identity, serial + 1, rows))

    def _copy(self, snapshot: Snapshot) -> None:
        try:
            if snapshot != self._copied:
                self._safety_copy.write(snapshot)
                self._copied = snapshot
        except OSError as error:
            if snapshot != self._latest:  # Not at each new try.
                log.warning("Cannot write the safety copy of keys and settings: %s", error)
        self._latest = snapshot

    def _back_up(self) -> None:
        if self._latest.serial == self._serial_backed_up and not self._backups.due:
            return
        with closing(self._engine.raw_connection()) as pooled:
            connection = cast(sqlite3.Connection, pooled.driver_connection)
            self._check(connection)
            self._backups.write_daily(connection.serialize())
            self._serial_backed_up = self._latest.serial

    def _check(self, connection: sqlite3.Connection) -> None:
        try:
            if damage := damage_in(connection):
                raise _DamagedError(self._path, damage)
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None

    def _start(self, copy: Snapshot | None) -> Snapshot:
        if damage := self._damage():
            self._backups.recover(damage, copy)
        self._upgrade()
        with closing(_open(self._path)) as connection:  # Closing takes the identity out of the log.
            found, serial = identity_of(connection), serial_of(connection)
            if copy and not damage and copy.identity != found:
                copy = None  # The owner has put another home's database here.
            if found != (wanted := (copy and copy.identity) or found or _new_identity()):
                with suppress(sqlite3.OperationalError):  # On a full disk, at a later start.
                    connection.execute(f"PRAGMA application_id = {wanted}")
            identity = identity_of(connection)
        if copy and copy.serial > serial:
            if not damage:
                self._backups.report_loss()
            return replace(copy, identity=identity, is_ahead=True)
        if copy and copy.serial == serial:
            return replace(copy, identity=identity)
        return Snapshot(identity, serial, {})

    def _upgrade(self) -> None:
        with closing(_open(self._path)) as connection:
            found = self._revision(connection)
            if found == REVISION:
                return
            if found:
                self._backups.write_before_upgrade(connection.serialize(), found)
        # In a child, so that the daemon does not carry Alembic in memory for months.
        if reason := run_module(f"{__package__}.migrate", self._path, _MIGRATION_SECONDS):
            raise RocklingError(
                f"Cannot upgrade {self._path}, which is unchanged: {reason}. "
                "Check that its disk has room and can be written."
            )

    def _damage(self) -> str | None:
        with closing(_open(self._path)) as connection:
            found = self._revision(connection)  # First: what a newer version wrote is not judged.
            if damage := damage_in(connection):
                return damage
            if found and self._backups.is_ahead_of(connection):
                return LOST_TRANSACTIONS
            tables = connection.execute("SELECT * FROM sqlite_master").fetchall()
        if not found and (tables or self._backups.newest_first()):
            return "its version is gone" if tables else "it was empty or missing"
        return None

    def _revision(self, connection: sqlite3.Connection) -> str | None:
        try:
            (found,) = connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()
        except (sqlite3.DatabaseError, ValueError) as error:
            if is_io_error(error):
                raise
            return None
        if not re.fullmatch("[0-9]{4}", str(found)):
            return None
        if str(found) > REVISION:
            raise RocklingError(
                f"{self._path} belongs to a newer Rockling and was left untouched. Install that "
                f"version again, or go back to a backup in {self._path.with_name(BACKUPS)}."
            )
        return str(found)

    def _explain(self, error: BaseException | None) -> RocklingError:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
            return DiskFullError(
                f"The disk that holds {self._path} is full, so nothing was changed. "
                "Free some space and try again."
            )
        if is_corruption(error):
            return _DamagedError(self._path, str(error))
        return RocklingError(f"Cannot use {self._path}: {error}. Check its disk and permissions.")


@asynccontextmanager
async def open_database(path: Path) -> AsyncIterator[Database]:
    """For the daemon's lifetime. It is backed up once more at the end."""
    with closing(Database(path)) as database:
        try:
            yield database
        except msgspec.ValidationError as error:
            # Not set aside unasked: if a bug is the cause, the backup would fare no better.
            raise RocklingError(
                f"{path} holds a value that makes no sense ({error}). Move the file aside, and "
                "the next start restores the last backup."
            ) from None
        await database.catch_up()
        await database.back_up()
