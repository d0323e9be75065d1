"""`make docs`: write the tables of docs/settings.md from the settings' declarations."""

from pathlib import Path

import msgspec

from appliance.settings import appliance, model
from appliance.settings.declarations import Declaration, declarations

PAGE = Path(__file__).parent.parent / "docs/settings.md"
MARK = "<!-- The tables below are written by `make docs`. -->\n"


def _row(setting: Declaration) -> str:
    default = msgspec.json.encode(setting.default).decode().strip('"')
    shown = "" if default in ("", "[]") else f"`{default}`"
    return f"| `{setting.name}` | {shown} | {setting.accepts} | {setting.help} |"


def page() -> str:
    lines = [PAGE.read_text().partition(MARK)[0] + MARK]
    for group in (*model.GROUPS, *appliance.GROUPS):
        lines += [f"## {group.__name__}", "", group.__doc__ or "", ""]
        lines += ["| Setting | Default | Takes | Meaning |", "| --- | --- | --- | --- |"]
        lines += [*map(_row, declarations([group]).values()), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
