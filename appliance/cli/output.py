"""Printing for people and for programs."""

import json
import re
from collections.abc import Iterable, Sequence

import click
import msgspec

from appliance.status.views import ModelSummary

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Models and their files are strangers, who must not steer the terminal."""
    return _CONTROL.sub("", text)


def say(text: str, *, err: bool = False) -> None:
    click.echo(plain(text), err=err)


def say_trouble(model: ModelSummary) -> None:
    """After a command that has succeeded, and might suggest that the model works."""
    if model.trouble:
        say(f"But {model.name} is {model.state}. {model.trouble}", err=True)


def print_json(value: object) -> None:
    """JSON lets the upper control characters through, and a terminal may obey them."""
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    click.echo(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never wrapped or cut, so that grep and awk work on them."""
    lines = [["-" if cell in (None, "") else str(cell) for cell in row] for row in rows]
    if headings:
        lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def setting_text(value: object) -> str:
    """One short line. What could not be seen in bare text is shown as JSON, with escapes."""
    if isinstance(value, str) and value.isprintable() and value == value.strip():
        text = value
    else:
        encoded = msgspec.json.encode(value).decode()
        text = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in encoded)
    return text if len(text) <= 70 else f"{text[:67]}..."
