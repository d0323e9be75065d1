"""What the benchmarks' command lines share."""

import signal
from collections.abc import Iterable
from typing import IO, Any

import click

from bench.servers.base import LocalServer
from bench.servers.llama_server import LlamaServer, TunedLlamaServer
from bench.servers.ollama import Ollama
from bench.servers.rockling import Rockling

SERVERS: dict[str, type[LocalServer]] = {
    server.name: server for server in (Rockling, LlamaServer, TunedLlamaServer, Ollama)
}


class SomeOf(click.ParamType[list[str]]):
    name = "name,..."

    def __init__(self, choices: Iterable[str]) -> None:
        self._choices = list(choices)

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[str]:
        chosen = {click.Choice(self._choices).convert(v, param, ctx) for v in value.split(",")}
        return [choice for choice in self._choices if choice in chosen]


class Output(click.File):
    """A file that is known to be writable before the run, and keeps its contents until the end."""

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> IO[Any]:
        click.File("a", lazy=False).convert(value, param, ctx)
        return super().convert(value, param, ctx)


def unwind_on_signals() -> None:
    """As for Ctrl-C, so that no server outlives the run."""
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
