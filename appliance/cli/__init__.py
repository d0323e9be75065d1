"""The command line: a client of the daemon, except for `serve`."""

import sys

import click

from appliance import __version__

# httpx does without its own command line, which would load rich and Pygments at every start.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower}
)
@click.version_option(__version__, prog_name="rockling", message="%(prog)s %(version)s")
def rockling() -> None:
    """A language-model server for the household."""
