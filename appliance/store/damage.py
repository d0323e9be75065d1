"""Telling a damaged database from a sound one, and from a disk that is merely in the way."""

import json
import sqlite3

# The file cannot be reached just now, which says nothing about what is in it.
_IO_ERRORS = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PERM, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_READONLY),
)
_JSON_COLUMNS = """
    SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
    WHERE t.type = 'table' AND c.type = 'JSON'
"""


def is_io_error(error: BaseException | None) -> bool:
    return _code(error) in _IO_ERRORS


def is_corruption(error: BaseException | None) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def serial_of(connection: sqlite3.Connection) -> int:
    """How many transactions have changed the database.

    SQLite takes a damaged write-ahead log to end at the damage, and what remains is sound. Only a
    higher count elsewhere shows the loss.
    """
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def identity_of(connection: sqlite3.Connection) -> int:
    """Tells one home's database from another's, whose serials say nothing about each other."""
    return int(connection.execute("PRAGMA application_id").fetchone()[0])


def damage_in(connection: sqlite3.Connection) -> str | None:
    """Reads every row, since SQLite's own check passes over garbled text."""
    try:
        (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            return str(verdict).splitlines()[-1]
        if connection.execute("PRAGMA foreign_key_check").fetchall():
            return "a row has lost its owner"
        for _ in connection.iterdump():
            pass
        for table, column in connection.execute(_JSON_COLUMNS).fetchall():
            for (value,) in connection.execute(f'SELECT "{column}" FROM "{table}"').fetchall():
                if isinstance(value, str | bytes):
                    json.loads(value)
    except sqlite3.DatabaseError as error:
        if is_io_error(error):
            raise
        # Without a code it is the driver's complaint about text, which quotes the text.
        return str(error) if _code(error) else "a value is garbled"
    except ValueError:
        return "a value is garbled"
    return None


def _code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
