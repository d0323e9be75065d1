"""`rockling engine`."""

import click

from appliance.api.admin.views import EngineView
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table


@click.group()
def engine() -> None:
    """The engines that run models."""


@engine.command("list")
@json_option
def list_engines(as_json: bool) -> None:
    """Say which engines can run here, and why not."""
    engines = Client().admin("GET", "/engines", list[EngineView])
    if as_json:
        print_json(engines)
    else:
        rows = [(e.name, ", ".join(e.formats), e.obstacle or "available") for e in engines]
        print_table(["name", "formats", "state"], rows)


COMMANDS = [engine]
