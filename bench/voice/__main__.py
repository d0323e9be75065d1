"""The voice benchmark's command line."""

import os
import signal
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench.errors import BenchError
from bench.servers.rockling import Rockling, default_model
from bench.voice import scenarios
from bench.voice.client import hear, speak
from bench.voice.clips import COMMANDS, clips_in
from bench.voice.servers import PEERS, equip, peers

_SCENARIOS = ("errors", "idle", "busy", "memory")

# By label, each server's figure.
Table = dict[str, dict[str, float]]


@click.command()
@click.option(
    "--scenario", "chosen", type=click.Choice(_SCENARIOS), multiple=True, default=_SCENARIOS
)
@click.option(
    "--recordings",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="English commands as 16-bit mono WAV files, each named by its text. Piper's by default.",
)
@click.option("--whisper", default="whisper-base", show_default=True)
@click.option("--voice", default="piper-en_US-ljspeech-medium", show_default=True)
def main(chosen: tuple[str, ...], recordings: Path | None, whisper: str, voice: str) -> None:
    """Speak to Rockling and to its Wyoming peers, with the same weights, and compare them."""
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
    try:
        with TemporaryDirectory(prefix="rockling-bench-") as scratch:
            table = _measure(Path(scratch), chosen, recordings, whisper, voice)
    except BenchError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"| {whisper}, {voice} | Rockling | {', '.join(PEERS)} |\n| --- | --- | --- |")
    for label, row in table.items():
        cells = (f"{row[name]:.0f}" if name in row else "" for name in ("rockling", "peers"))
        click.echo(f"| {label} | {' | '.join(cells)} |")


def _measure(
    scratch: Path, chosen: tuple[str, ...], recordings: Path | None, whisper: str, voice: str
) -> Table:
    table: Table = defaultdict(dict)

    def note(results: dict[str, scenarios.Figures]) -> None:
        for server, figures in results.items():
            for label, figure in figures.items():
                table[label][server] = figure

    threads, rockling = len(os.sched_getaffinity(0)), Rockling(scratch)
    rockling.install(default_model(scratch), threads)
    with rockling.running():
        ours = equip(rockling, whisper, voice, threads)
        clips = clips_in(recordings) if recordings else [speak(ours[1], it)[0] for it in COMMANDS]
        with peers(rockling, threads) as theirs:
            servers = {"rockling": ours, "peers": theirs}
            for ports in servers.values():
                hear(ports.hearing, speak(ports.speaking, COMMANDS[0])[0], [], paced=False)
            if "errors" in chosen:
                note({name: scenarios.errors(ports, clips) for name, ports in servers.items()})
            if "idle" in chosen:
                note(scenarios.waits(servers, clips))
            if "busy" in chosen:
                with scenarios.documents(rockling.endpoint):
                    note(scenarios.waits(servers, clips, ", during a document"))
        if "memory" in chosen:
            note({"rockling": scenarios.peak_memory(rockling, clips)})
    return table


if __name__ == "__main__":
    main()
