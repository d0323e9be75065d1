"""`rockling engine`."""

import os
from pathlib import Path

import click

from appliance.api.admin.views import EngineView
from appliance.cli.client import Client
from appliance.cli.output import json_option, print_json, print_table, say
from appliance.home import variable
from appliance.models.runtime_installer import DEFAULT_VERSION, install_rkllm, install_rknn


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
        rows = [
            (e.name, ", ".join(e.formats), ", ".join(e.libraries), e.obstacle or "available")
            for e in engines
        ]
        print_table(["name", "formats", "libraries", "state"], rows)


@engine.command()
@click.argument("name", type=click.Choice(["rkllm", "rknn"], case_sensitive=False))
@click.option("--version", help=f"For rkllm; {DEFAULT_VERSION} unless given.")
@click.option("--from", "copy", type=Path, metavar="FILE", help="A copy to use, offline.")
def install(name: str, version: str | None, copy: Path | None) -> None:
    """Fetch a library of Rockchip's: rkllm for NPU models, rknn for their images."""
    os.umask(0o002)  # The package's daemon is another user, and its whole group may install.
    installer = install_rkllm if name == "rkllm" else install_rknn
    version = version and version.strip().lower().removeprefix("v")
    path = installer(version, copy and copy.expanduser(), lambda text: say(text, err=True))
    say(f"{path} is installed. Models use it from their next request.")
    if name == "rkllm" and variable("ROCKLING_RKLLM_LIB"):
        say("But ROCKLING_RKLLM_LIB is set, and takes its place until you unset it.", err=True)


COMMANDS = [engine]
