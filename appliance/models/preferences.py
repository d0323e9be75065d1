"""What the owner has chosen for a model, apart from its files."""

from typing import Any

from msgspec import Struct
from sqlmodel import Session, col, delete, update

from appliance.models import records
from appliance.store.tables import AliasRow, ModelRow


class Preferences(Struct, frozen=True, kw_only=True):
    # Only those that differ from the defaults.
    settings: dict[str, Any] = {}
    aliases: list[str] = []
    active: bool = False

    def apply(self, session: Session, name: str) -> None:
        """An alias gives way to a model of that name."""
        row = records.model_row(session, name)
        row.settings, row.working_engine = self.settings, None
        session.exec(delete(AliasRow).where(col(AliasRow.model) == name))
        for alias in self.aliases:
            if not session.get(ModelRow, alias):
                session.merge(AliasRow(name=alias, model=name))
        if self.active:
            session.exec(update(ModelRow).values(active=col(ModelRow.name) == name))
