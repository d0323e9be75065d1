"""`rockling set` and `rockling config`."""

import json
from collections.abc import Container
from pathlib import Path

import click

from appliance.cli import rockling
from appliance.cli.client import Client, segment
from appliance.cli.output import (
    json_option,
    print_json,
    print_table,
    say,
    say_trouble,
    setting_text,
)
from appliance.core.errors import InvalidRequestError
from appliance.models.names import normalise
from appliance.settings import appliance, model
from appliance.settings.declarations import Groups, declarations, setting_name
from appliance.status.views import ModelDetails

_FROM_FILE = ("template", "system")

pairs_argument = click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)


@rockling.command("set")
@click.argument("name")
@pairs_argument
@json_option
def set_model(name: str, pairs: tuple[str, ...], as_json: bool) -> None:
    """Change a model's settings, or list them.

    KEY= goes back to the default. `template` and `system` also take @FILE.
    """
    changes, path = _changes(pairs), f"/models/{segment(name)}"
    method, body = ("PATCH", {"settings": changes}) if changes else ("GET", None)
    details = Client().admin(method, path, ModelDetails, body=body)
    if as_json:
        print_json(details.settings)
        return
    if changes and normalise(name) != details.name:
        say(f"{name.strip()} stands for {details.name}, so {details.name} has been changed.")
    _report(model.GROUPS, details.settings, changes, details.shown_settings)
    for setting in changes:
        if setting in details.changed_settings and setting not in details.applicable_settings:
            say(f"`{setting}` has no effect on {details.name}, for its kind and its files.")
    if "pinned" in changes and details.pinned:
        say_trouble(details)


@rockling.command()
@pairs_argument
@json_option
def config(pairs: tuple[str, ...], as_json: bool) -> None:
    """Change the appliance's settings, or list them.

    KEY= goes back to the default.
    """
    changes = _changes(pairs)
    method, body = ("PATCH", {"settings": changes}) if changes else ("GET", None)
    values = Client().admin(method, "/config", dict[str, object], body=body)
    if as_json:
        print_json(values)
    else:
        _report(appliance.GROUPS, values, changes, values)


def _changes(pairs: tuple[str, ...]) -> dict[str, str]:
    changes = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key:
            raise InvalidRequestError(
                f"Write each setting as KEY=VALUE, with no spaces around the `=`, not {pair!r}."
            )
        key = setting_name(key)
        changes[key] = _read(value[1:]) if key in _FROM_FILE and value.startswith("@") else value
    return changes


def _read(name: str) -> str:
    data = Path(name).expanduser().read_bytes()
    if not data.strip():
        raise InvalidRequestError(f"{name} is empty. To go back to the default, write KEY= alone.")
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeError:
        raise InvalidRequestError(f"{name} is not Unicode text. Save it as UTF-8.") from None


def _report(
    groups: Groups, values: dict[str, object], changes: dict[str, str], shown: Container[str]
) -> None:
    if changes:
        print_table([], [(name, setting_text(values[name])) for name in changes])
    else:
        known = (it for it in declarations(groups).values() if it.name in shown)
        rows = [(it.name, setting_text(values[it.name]), it.help) for it in known]
        print_table(["setting", "value", "meaning"], rows)
