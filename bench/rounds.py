"""The servers take turns, one running at a time, so that the machine's drift falls on them all."""

from collections.abc import Sequence
from typing import TypeVar

import click

from bench import prompts
from bench.errors import BenchError
from bench.results import Results, Series
from bench.scenarios import Scenario, Visit
from bench.servers.base import Server

T = TypeVar("T")


def rotated(items: Sequence[T], steps: int) -> list[T]:
    return [items[(index + steps) % len(items)] for index in range(len(items))]


class Comparison:
    def __init__(self, servers: Sequence[Server], scenarios: Sequence[Scenario]) -> None:
        self._servers = servers
        self._scenarios = scenarios
        self._greeting_tokens: dict[str, int] = {}
        self._results: Results = {
            scenario.figure: {server.name: Series() for server in servers} for scenario in scenarios
        }

    def run(self, rounds: int, seed: int) -> Results:
        for number in range(rounds):
            for server in rotated(self._servers, number):
                if due := self._due(server, number):
                    click.echo(f"Round {number + 1} of {rounds}: {server.name}", err=True)
                    self._visit(Visit(server, f"{seed}/{number}"), due)
        return self._results

    def _due(self, server: Server, round_number: int) -> dict[Scenario, Series]:
        return {
            scenario: series
            for scenario in self._scenarios
            if not (series := self._results[scenario.figure][server.name]).error
            and scenario.runs_in(round_number)
        }

    def _visit(self, visit: Visit, due: dict[Scenario, Series]) -> None:
        try:
            with visit.server.running():
                self._warm_up(visit)
                for scenario, series in due.items():
                    _measure(scenario, visit, series)
        except BenchError as error:
            click.echo(f"  {error}", err=True)
            for series in due.values():
                # Even a 4xx is a failure here: it is no answer to any one scenario.
                series.error = BenchError(error)

    def _warm_up(self, visit: Visit) -> None:
        """Loads the model, and proves that this server reads a chat as the others do."""
        tokens = visit.ask(prompts.GREETING).prompt_tokens
        for other, expected in self._greeting_tokens.items():
            if tokens != expected:
                raise BenchError(
                    f"it makes {tokens} tokens of a chat that {other} makes {expected} of, "
                    "so the two do not use the same chat template"
                )
        self._greeting_tokens[visit.server.name] = tokens


def _measure(scenario: Scenario, visit: Visit, series: Series) -> None:
    figure = scenario.figure
    try:
        samples = scenario.measure(visit)
    except BenchError as error:
        series.error = error
        click.echo(f"  {figure.scenario}: {error.verdict}: {error}", err=True)
    else:
        series.rounds.append(samples)
        shown = " ".join(f"{sample:.0f}" for sample in samples)
        click.echo(f"  {figure.scenario}: {shown} {figure.label}", err=True)
