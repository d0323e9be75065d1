"""Commands for what lies beyond one board."""

import os
import sys

import click

from appliance.cli import rockling
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, say, say_trouble
from appliance.settings.nodes import NODE_PORT
from appliance.status.views import NamedModel

_NODE = "appliance.engines.llamacpp.rpc.server"


@rockling.command()
@click.argument("url")
@click.argument("model", default="")
@click.option("--name", default="", help="What to call it here.")
@click.option(
    "--key",
    prompt="The server's key",
    prompt_required=False,
    hide_input=True,
    help="The server's key. Without a value it is asked for, and stays out of the shell's history.",
)
@json_option
def connect(url: str, model: str, name: str, key: str | None, as_json: bool) -> None:
    """Add a model that lives on another OpenAI-compatible server.

    MODEL is its name there, and can be left out if the server has only one.
    """
    body = {"url": url, "model": model, "name": name, "key": key}
    details = Client().admin("POST", "/remotes", NamedModel, body=body)
    if as_json:
        print_json(details)
    else:
        instead = f", in place of {details.replaced}" if details.replaced else ""
        say(f"{details.name} is {details.remote}{instead}.")
        say_trouble(details)


@rockling.command()
@click.option("--host", required=True, help="This board's address on a network that you trust.")
@click.option("--port", type=click.IntRange(0, 65535), default=NODE_PORT, show_default=True)
def node(host: str, port: int) -> None:
    """Lend this board's memory and cores to a model on another.

    There is no authentication: whoever reaches the port can take over this process.
    """
    os.execv(sys.executable, [sys.executable, "-P", "-m", _NODE, host.strip(), str(port)])
