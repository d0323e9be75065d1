"""The tables that decide who gets in, kept a second time outside the database.

A database can fall back to an earlier state, and cannot grow on a full disk. Neither may let
anyone back in. So the copy follows every transaction, in space that was set aside beforehand.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, delete, insert, select
from sqlmodel import SQLModel

from appliance.core.state_file import write_in_place
from appliance.settings.appliance import Config
from appliance.store.tables import ConfigRow, KeyRow, LoginRow, PasswordRow

Rows = dict[str, list[dict[str, Any]]]

_TABLES = {
    kind: SQLModel.metadata.tables[str(kind.__tablename__)]
    for kind in (ConfigRow, KeyRow, LoginRow, PasswordRow)
}
_SPARE_BYTES = 65536


class Snapshot(Struct, frozen=True):
    identity: int
    # That of the database's last committed transaction.
    serial: int
    rows: Rows
    # Whether the rows have changes that the database has not taken yet.
    is_ahead: bool = False


def read_rows(connection: Connection) -> Rows:
    rows = {
        table.name: [dict(row) for row in connection.execute(select(table)).mappings()]
        for table in _TABLES.values()
    }
    # A setting that makes no sense would outlive the database that it came from.
    msgspec.convert({row["name"]: row["value"] for row in rows["config"]}, Config)
    return rows


def write_rows(connection: Connection, rows: Rows) -> None:
    """Replaces all but a revoked key, which stays so whichever side knows of it."""
    for kind, table in _TABLES.items():
        connection.execute(delete(table).where(*[~table.c.revoked] if kind is KeyRow else []))
        if values := [kind(**row).model_dump() for row in rows[table.name]]:
            connection.execute(insert(table).prefix_with("OR IGNORE"), values)


class SafetyCopy:
    """Blocks. Writing in place is not atomic, so there are two files, each with a checksum."""

    def __init__(self, folder: Path) -> None:
        self._files = [folder / f"safety-copy.{number}" for number in (1, 2)]

    def read(self) -> Snapshot | None:
        return max(filter(None, map(_read, self._files)), key=lambda it: it.serial, default=None)

    def write(self, snapshot: Snapshot) -> None:
        """Stops at a failure, so the first file is never the older and one of them is whole."""
        body = msgspec.json.encode(snapshot)
        content = b"%b\n%b\n" % (_checksum(body), body)
        for path in self._files:
            write_in_place(path, content, _SPARE_BYTES)


def _read(path: Path) -> Snapshot | None:
    with suppress(OSError, ValueError):
        checksum, body, _ = path.read_bytes().split(b"\n", 2)
        if checksum == _checksum(body):
            return msgspec.json.decode(body, type=Snapshot)
    return None


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
