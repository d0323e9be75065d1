"""The benchmark's command line."""

import os
import secrets
import sys
from typing import BinaryIO, TextIO

import click

from bench.chart import chart
from bench.client import Endpoint
from bench.errors import BenchError
from bench.footprint import FOOTPRINTS
from bench.options import SERVERS, Output, SomeOf, unwind_on_signals
from bench.runs import RANDOM_MODEL, Plan, measure_local, measure_remote
from bench.scenarios import SCENARIOS

_SCENARIOS = [*(scenario.figure.scenario for scenario in SCENARIOS), *FOOTPRINTS]


@click.command()
@click.option("--servers", type=SomeOf(SERVERS), help=f"Any of {', '.join(SERVERS)}.")
@click.option("--scenarios", type=SomeOf(_SCENARIOS), help=f"Any of {', '.join(_SCENARIOS)}.")
@click.option("--rounds", type=click.IntRange(1), default=8, show_default=True)
@click.option(
    "--model", help=f"A GGUF file, or {RANDOM_MODEL}; SmolLM2-135M-Instruct in Q4_0 by default."
)
@click.option("--threads", type=click.IntRange(1), help="One for each core by default.")
@click.option("--url", help="Measure the server that is running at this address instead.")
@click.option("--name", help="The model to ask for at --url.")
@click.option("--seed", type=int, help="For the long prompts; new each run, so none is cached.")
@click.option("--json", "json_file", type=Output("wb"), help="Save every sample.")
@click.option("--chart", "svg_file", type=Output("w"), help="Draw the waits as SVG.")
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
    unwind_on_signals()

    plan = Plan(scenarios or _SCENARIOS, rounds, secrets.randbits(24) if seed is None else seed)
    try:
        if url and name:
            report = measure_remote(plan, Endpoint(url, name))
        else:
            kinds = [SERVERS[server] for server in servers or SERVERS]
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
