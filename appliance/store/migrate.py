"""Brings the database named on the command line to the newest schema, all or nothing."""

import sys
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy.exc import DatabaseError

from appliance.store.database import connect


def upgrade(path: Path) -> None:
    config = Config()
    config.set_main_option("script_location", f"{__package__}:migrations")
    engine = connect(path)
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    engine.dispose()


if __name__ == "__main__":
    try:
        upgrade(Path(sys.argv[1]))
    except DatabaseError as error:
        sys.exit(str(error.orig))
