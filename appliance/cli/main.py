"""The `rockling` command."""

import sys

import click

from appliance import __version__
from appliance.cli import (
    access,
    cache,
    chat,
    doctor,
    engines,
    library,
    remote,
    serve,
    settings,
    status,
    transfers,
)
from appliance.cli.output import plain
from appliance.core.errors import RocklingError, storage_error


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower}
)
@click.version_option(__version__, prog_name="rockling", message="%(prog)s %(version)s")
def rockling() -> None:
    """A language-model server for the household."""


for module in (
    serve,
    transfers,
    remote,
    library,
    chat,
    settings,
    cache,
    access,
    engines,
    status,
    doctor,
):
    for command in module.COMMANDS:
        rockling.add_command(command)


def main() -> None:
    try:
        rockling(prog_name="rockling")
    except RocklingError as error:
        sys.exit(f"Error: {plain(error.message)}")
    except OSError as error:
        sys.exit(f"Error: {plain(storage_error(error).message)}")
