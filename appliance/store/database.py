"""Opening the database, and running transactions away from the event loop."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Engine, StaticPool, event
from sqlalchemy.exc import DatabaseError, IntegrityError
from sqlmodel import Session, create_engine

from appliance.errors import ConflictError, DiskFullError, RocklingError
from appliance.units import MB

Result = TypeVar("Result")

# The newest migration. Revisions are numbered, so a later one is told without loading Alembic.
REVISION = "0001"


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


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._bring_up_to_date()
        self._engine = connect(path)
        self._thread = ThreadPoolExecutor(1, "database")

    async def run(self, work: Callable[[Session], Result]) -> Result:
        """Run `work` as one transaction. Transactions run in the order of these calls."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.dispose()

    def _transact(self, work: Callable[[Session], Result]) -> Result:
        try:
            with Session(self._engine, expire_on_commit=False) as session, session.begin():
                return work(session)
        except IntegrityError:
            raise ConflictError("Another change got in first. Try again.") from None
        except DatabaseError as error:
            raise self._explain(error.orig) from None

    def _bring_up_to_date(self) -> None:
        found = self._revision()
        if found > REVISION:
            raise RocklingError(
                f"{self._path} belongs to a newer Rockling and was left untouched. "
                "Install that version again, or set ROCKLING_HOME to another folder."
            )
        if found < REVISION:
            # In a child, so that the daemon does not carry Alembic in memory for months.
            command = [sys.executable, "-P", "-m", f"{__package__}.migrate", str(self._path)]
            migration = subprocess.run(command, capture_output=True, text=True)
            if migration.returncode:
                raise RocklingError(
                    f"Cannot upgrade {self._path}, which is unchanged: {migration.stderr.strip()}. "
                    "Check that its disk has room and can be written."
                )

    def _revision(self) -> str:
        try:
            with closing(_open(self._path)) as connection:
                if not connection.execute("PRAGMA table_info(alembic_version)").fetchall():
                    return ""
                return str(connection.execute("SELECT * FROM alembic_version").fetchone()[0])
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None

    def _explain(self, error: BaseException | None) -> RocklingError:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
            return DiskFullError(
                f"The disk that holds {self._path} is full, so nothing was changed. "
                "Free some space and try again."
            )
        return RocklingError(
            f"Cannot use {self._path}: {error}. Check its disk and permissions. If it is damaged, "
            "move it aside: the models are found again, without their settings."
        )
