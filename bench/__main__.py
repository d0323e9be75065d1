"""The benchmark's command line."""

import os
import secrets
import signal
import sys
from collections.abc import Iterable
from typing import IO, Any, BinaryIO, TextIO

import click

from bench.chart import chart
from bench.client import Endpoint
from bench.errors import BenchError
from bench.footprint import FOOTPRINTS
from bench.runs import RANDOM_MODEL, Plan, measure_local, measure_remote
from bench.scenarios import SCENARIOS
from bench.servers.base import LocalServer
from bench.servers.llama_server import LlamaServer, TunedLlamaServer
from bench.servers.ollama import Ollama
from bench.servers.rockling import Rockling

_SERVERS: dict[str, type[LocalServer]] = {
    server.name: server for server in (Rockling, LlamaServer, TunedLlamaServer, Ollama)
}
_SCENARIOS = [*(scenario.figure.scenario for scenario in SCENARIOS), *FOOTPRINTS]


class _SomeOf(click.ParamType[list[str]]):
    name = "name,..."

    def __init__(self, choices: Iterable[str]) -> None:
        self._choices = list(choices)

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[str]:
        chosen = {click.Choice(self._choices).convert(v, param, ctx) for v in value.split(",")}
        return [choice for choice in self._choices if choice in chosen]


class _Output(click.File):
    """A file that is known to be writable before the run, and keeps its contents until the end."""

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> IO[Any]:
        click.File("a", lazy=False).convert(value, param, ctx)
        return super().convert(value, param, ctx)


@click.command()
@click.option("--servers", type=_SomeOf(_SERVERS), help=f"Any of {', '.join(_SERVERS)}.")
@click.option("--scenarios", type=_SomeOf(_SCENARIOS), help=f"Any of {', '.join(_SCENARIOS)}.")
@click.option("--rounds", type=click.IntRange(1), default=8, show_default=True)
@click.option(
    "--model", help=f"A GGUF file, or {RANDOM_MODEL}; SmolLM2-135M-Instruct in Q4_0 by default."
)
@click.option("--threads", type=click.IntRange(1), help="One for each core by default.")
@click.option("--url", help="Measure the server that is running at this address instead.")
@click.option("--name", help="The model to ask for at --url.")
@click.option("--seed", type=int, help="For the long prompts; new each run, so none is cached.")
@click.option("--json", "json_file", type=_Output("wb"), help="Save every sample.")
@click.option("--chart", "svg_file", type=_Output("w"), help="Draw the waits as SVG.")
def main(
    servers: list[str] | None,
    scenarios: list[str] | None,
    rounds: int,
    model: str | None,
    threads: int | None,
    url: str | None,
    name: str | None,
    seed: int | None,
    json_file: BinaryIO | None,
    svg_file: TextIO | None,
) -> None:
    """Send a household's work to Rockling and its peers, and compare them.

    By default every server gets every scenario, which takes about half an hour on a small PC.
    """
    if bool(url) != bool(name):
        raise click.UsageError("--url and --name go together.")
    if url and not url.startswith(("http://", "https://")):
        raise click.UsageError("--url starts with http:// or https://.")
    if url and (servers or model or threads):
        raise click.UsageError("--servers, --model and --threads cannot be set for a --url.")
    # Unwind as for Ctrl-C, so that no server outlives the run.
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)

    plan = Plan(scenarios or _SCENARIOS, rounds, secrets.randbits(24) if seed is None else seed)
    try:
        if url and name:
            report = measure_remote(plan, Endpoint(url, name))
        else:
            kinds = [_SERVERS[server] for server in servers or _SERVERS]
            report = measure_local(plan, kinds, model, threads or len(os.sched_getaffinity(0)))
    except BenchError as error:
        raise click.ClickException(str(error)) from error
    click.echo(report.markdown())
    if json_file:
        json_file.write(report.json())
    if svg_file:
        svg_file.write(chart(report.compared))
    sys.exit(report.failed)


if __name__ == "__main__":
    main()
