"""The command line of the voice-command benchmark and of its replay."""

import os
import sys
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from bench.command.cases import BUILT_IN, read_houses
from bench.command.home import MAX_TOKENS
from bench.command.recordings import read_recordings
from bench.command.replay import markdown, replay
from bench.command.report import Report
from bench.command.scenario import MAX_REPLIES, Plan, default_model
from bench.errors import BenchError
from bench.home_assistant.driver import VERSION
from bench.options import SERVERS, Output, SomeOf, unwind_on_signals
from bench.report import this_machine
from bench.runs import scratch_folder
from bench.servers.llama_server import TunedLlamaServer
from bench.servers.rockling import Rockling

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="A setting of Rockling's model."
)
_json_option = click.option("--json", "json_file", type=Output("wb"), help="Save every command.")


@click.group()
def main() -> None:
    """Speak to a real Home Assistant, and judge by what happens in its house."""
    unwind_on_signals()


@main.command()
@click.argument("houses", type=_FOLDER, default=BUILT_IN)
@click.option(
    "--servers",
    type=SomeOf(SERVERS),
    default=f"{Rockling.name},{TunedLlamaServer.name}",
    show_default=True,
    help=f"Any of {', '.join(SERVERS)}.",
)
@click.option(
    "--sentences", type=click.IntRange(1), default=12, show_default=True, help="Of each house."
)
@click.option(
    "--repeats", type=click.IntRange(0), default=4, show_default=True, help="To say a second time."
)
@click.option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="A GGUF file whose template takes tools; SmolLM2-1.7B-Instruct in Q4_0 by default.",
)
@click.option("--threads", type=click.IntRange(1), default=len(os.sched_getaffinity(0)))
@_set_option
@_json_option
def measure(
    houses: Path,
    servers: list[str],
    sentences: int,
    repeats: int,
    model: Path | None,
    threads: int,
    settings: tuple[str, ...],
    json_file: BinaryIO | None,
) -> None:
    """Time and judge voice commands on each server, in the built-in house or those in HOUSES."""
    found = read_houses(houses)
    with scratch_folder() as scratch:
        model = model or default_model(scratch)
        plan = Plan(found, sentences, repeats, model, threads, settings)
        report = Report(
            {
                "Machine": this_machine(),
                "Model": f"{model.name}, {threads} threads, temperature 0",
                "Home Assistant": f"{VERSION}, up to {MAX_REPLIES} replies of {MAX_TOKENS} tokens",
                "Houses": ", ".join(house.folder.name for house in found),
                "Rockling's settings": " ".join(settings) or "the defaults",
            }
        )
        for name in servers:
            try:
                report.setup[name], report.commands[name] = plan.measure(SERVERS[name], scratch)
            except BenchError as error:
                # A peer's failure should not cost the figures that are already in.
                if not report.commands:
                    raise
                report.setup[name] = f"{error.verdict}: {error}"
    click.echo(report.markdown())
    if json_file:
        json_file.write(report.json())
    sys.exit(len(report.commands) < len(servers))


@main.command("replay")
@click.argument("folder", type=_FOLDER)
@click.option("--houses", default="assist", show_default=True, help="Their folder within FOLDER.")
@_set_option
@_json_option
def replay_command(
    folder: Path, houses: str, settings: tuple[str, ...], json_file: BinaryIO | None
) -> None:
    """Replay FOLDER's recorded-MODEL.jsonl files, directly and through Rockling."""
    found = read_houses(folder / houses)
    recordings = read_recordings(folder, found)
    with scratch_folder() as scratch:
        runs = replay(found, recordings, settings, scratch)
    click.echo(markdown(runs))
    if json_file:
        json_file.write(msgspec.json.format(msgspec.json.encode(runs)))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"Error: {error}")
