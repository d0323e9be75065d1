from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from appliance.store import tables  # noqa: F401 - fills the metadata
from appliance.store.database import REVISION, Database, connect


def test_the_migrations_build_exactly_the_tables(tmp_path):
    Database(tmp_path / "db").close()
    with connect(tmp_path / "db").connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, SQLModel.metadata) == []
        assert context.get_current_revision() == REVISION
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
