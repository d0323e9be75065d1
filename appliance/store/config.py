"""The appliance's settings: stored in the database, read from memory."""

from collections.abc import Mapping

import msgspec
from sqlmodel import Session, delete, select

from appliance.settings.appliance import GROUPS, Config
from appliance.settings.declarations import MASK, apply_changes, declarations
from appliance.store.database import Database
from appliance.store.tables import ConfigRow

SECRETS = {name for name, setting in declarations(GROUPS).items() if setting.secret}


class Configuration:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.current = Config()

    def shown(self) -> dict[str, object]:
        values = msgspec.structs.asdict(self.current)
        return values | {name: MASK for name in SECRETS if values[name]}

    async def load(self) -> None:
        self.current = msgspec.convert(await self._database.run(_stored), Config)

    async def change(self, changes: Mapping[str, object]) -> None:
        await self._database.run(lambda session: write_config(session, changes), urgent=True)
        await self.load()


def write_config(
    session: Session, changes: Mapping[str, object], *, from_backup: bool = False
) -> None:
    values = apply_changes(GROUPS, _stored(session), changes, from_backup=from_backup)
    session.exec(delete(ConfigRow))
    session.add_all(ConfigRow(name=name, value=value) for name, value in values.items())


def _stored(session: Session) -> dict[str, object]:
    return {row.name: row.value for row in session.exec(select(ConfigRow))}
