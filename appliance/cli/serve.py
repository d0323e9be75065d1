"""`rockling serve`."""

import gc

import click

from appliance.core.home import DEFAULT_HOST, DEFAULT_PORT, Home


@click.command()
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


COMMANDS = [serve]
