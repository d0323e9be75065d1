"""The appliance's settings: stored in the database, read from memory."""

from collections.abc import Mapping

import msgspec
from sqlmodel import Session, delete, select

from appliance.settings.appliance import GROUPS, Config
from appliance.settings.declarations import apply_changes
from appliance.store.database import Database
from appliance.store.tables import ConfigRow


class Configuration:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.current = Config()

    async def load(self) -> None:
        self.current = msgspec.convert(await self._database.run(_stored), Config)

    async def change(self, changes: Mapping[str, object]) -> None:
        def write(session: Session) -> None:
            values = apply_changes(GROUPS, _stored(session), changes)
            session.exec(delete(ConfigRow))
            session.add_all(ConfigRow(name=name, value=value) for name, value in values.items())

        await self._database.run(write)
        await self.load()


def _stored(session: Session) -> dict[str, object]:
    return {row.name: row.value for row in session.exec(select(ConfigRow))}
