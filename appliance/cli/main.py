"""The `rockling` command, and `serve`. All other subcommands are clients of the daemon."""

import gc
import sys

import click

from appliance.cli import (  # noqa: F401 - each module adds its commands to `rockling`
    access,
    activity,
    chat,
    doctor,
    engines,
    library,
    remote,
    rockling,
    settings,
    status,
    transfers,
    trial,
)
from appliance.cli.output import plain
from appliance.core.errors import RocklingError, storage_error
from appliance.core.home import DEFAULT_HOST, DEFAULT_PORT, Home

__all__ = ["main", "rockling"]


@rockling.command()
@click.option(
    "--host",
    envvar="ROCKLING_HOST",
    default=DEFAULT_HOST,
    show_default=True,
    help="0.0.0.0 or :: lets other machines in.",
)
@click.option(
    "--port",
    envvar="ROCKLING_PORT",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
)
def serve(host: str, port: int) -> None:
    """Run the daemon."""
    gc.disable()  # Until it serves: collecting would take a tenth of the start.
    from appliance import daemon  # The other commands start faster without its libraries.

    daemon.run(Home.from_environment(), host.strip().strip("[]") or DEFAULT_HOST, port)


def main() -> None:
    try:
        rockling(prog_name="rockling")
    except RocklingError as error:
        sys.exit(f"Error: {plain(error.message)}")
    except OSError as error:
        sys.exit(f"Error: {plain(storage_error(error).message)}")
