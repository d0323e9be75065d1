"""`rockling engine`."""

import os
from pathlib import Path

import click

from appliance.cli import rockling
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.core.errors import NotFoundError
from appliance.engines.registry import ENGINES
from appliance.models.runtime_installer import RuntimeInstaller
from appliance.status.views import EngineView

_INSTALLERS = {name: each for spec in ENGINES for name, each in spec.installers.items()}


@rockling.group()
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
        rows = [
            (e.name, ", ".join(e.formats), ", ".join(e.libraries), e.obstacle or "available")
            for e in engines
        ]
        print_table(["name", "formats", "libraries", "state"], rows)


@engine.command()
@click.argument("name", type=click.Choice(sorted(_INSTALLERS), case_sensitive=False))
@click.option("--version", help="For a library that comes in several, as rkllm does.")
@click.option("--from", "copy", type=Path, metavar="FILE", help="A copy to use, or a back end.")
def install(name: str, version: str | None, copy: Path | None) -> None:
    """Fetch or build an engine's library, such as rkllm for NPU models or rknn for their images.

    ggml takes a back end that you have built, such as ggml-rocket for GGUF models on the NPU.
    """
    os.umask(0o002)  # The package's daemon is another user, and its whole group may install.
    if copy and not (copy := copy.expanduser()).is_file():
        raise NotFoundError(f"There is no file {copy}. Name the library itself.")
    version = version and version.strip().lower().removeprefix("v")
    path = _INSTALLERS[name](version, copy, RuntimeInstaller(lambda text: say(text, err=True)))
    say(f"{path} is installed. Models use it from their next request.")
