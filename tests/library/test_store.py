import sqlite3
from contextlib import closing

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from appliance.store import tables  # noqa: F401 - fills the metadata
from appliance.store.database import REVISION, Database, connect
from tests.support.daemon import Daemon


def test_the_migrations_build_exactly_the_tables(tmp_path):
    Database(tmp_path / "db").close()
    with connect(tmp_path / "db").connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, SQLModel.metadata) == []
        assert context.get_current_revision() == REVISION
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_newer_or_damaged_database_is_refused_untouched(tmp_path):
    daemon = Daemon(tmp_path)
    daemon.home.mkdir()
    Database(path := daemon.home / "rockling.db").close()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    for content, reason in ((path.read_bytes(), "newer Rockling"), (b"x" * 5000, "move it aside")):
        path.write_bytes(content)
        assert reason in daemon.refuses("serve", "--port", "0")
        assert path.read_bytes() == content
