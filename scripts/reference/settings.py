"""The settings, from their declarations."""

import msgspec

from appliance.settings import appliance, model
from appliance.settings.declarations import Declaration, declarations
from scripts.reference.markdown import table


def text() -> str:
    sections = []
    for group in (*model.GROUPS, *appliance.GROUPS):
        rows = map(_row, declarations([group]).values())
        listed = table(["Setting", "Default", "Takes", "Meaning"], rows)
        sections.append(f"## {group.__name__}\n\n{group.__doc__}\n\n{listed}")
    return "\n".join(sections)


def _row(setting: Declaration) -> list[str]:
    default = msgspec.json.encode(setting.default).decode().strip('"')
    shown = "" if default in ("", "[]") else f"`{default}`"
    return [f"`{setting.name}`", shown, setting.accepts, setting.help]
