"""The `command` scenario: the same sentences, in the same order, to each server in turn."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import click

from bench.command.cases import Case, House
from bench.command.home import Outcome, furnished
from bench.errors import BenchError
from bench.processes import run
from bench.servers.base import MODEL_NAME, LocalServer
from bench.servers.llama_server import llama_cpp_sources
from bench.servers.rockling import Rockling, converted

# A call, a second try and the spoken reply. Home Assistant itself would go on to ten.
MAX_REPLIES = 3
# So that what a server does after a reply is not charged to the next sentence.
_PAUSE_SECONDS = 2


class Phase(StrEnum):
    COLD = "cold"
    NEW = "new sentence"
    AGAIN = "said before"
    ROOM = "another room"


@dataclass(frozen=True)
class Command:
    phase: Phase
    outcome: Outcome


@dataclass(frozen=True)
class Plan:
    houses: Sequence[House]
    sentences: int
    repeats: int
    model: Path
    threads: int
    settings: Sequence[str]

    def measure(self, kind: type[LocalServer], scratch: Path) -> tuple[str, list[Command]]:
        """The server's version and its commands. Each house gets a server with an empty cache."""
        commands: list[Command] = []
        for house in self.houses:
            server = kind(scratch)
            server.install(self.model, self.threads)
            with server.running():
                if isinstance(server, Rockling) and self.settings:
                    server.call("set", MODEL_NAME, *self.settings)
                commands += self._speak(house, server, scratch)
        return server.version(), commands

    def _speak(self, house: House, server: LocalServer, scratch: Path) -> Iterator[Command]:
        with furnished(house.fixtures, server.url, MAX_REPLIES, scratch) as home:
            for phase, case in in_order(house.cases[: self.sentences], self.repeats):
                time.sleep(_PAUSE_SECONDS)
                outcome = home.say(case, server.url)
                if server.process.poll() is not None:
                    raise BenchError(f'{server.name} ended during "{case.sentence}".')
                progress = f"{outcome.seconds:.1f} s, {outcome.verdict}: {case.sentence}"
                click.echo(f"{server.name}, {phase}, {progress}", err=True)
                yield Command(phase, outcome)


def in_order(cases: Sequence[Case], repeats: int) -> list[tuple[Phase, Case]]:
    """Room by room. The first room's first sentences are said again before it is left."""
    rooms: dict[str | None, list[Case]] = {}
    for case in cases:
        rooms.setdefault(case.scene.context_device, []).append(case)
    first, *others = rooms.values()
    order = [(Phase.COLD, first[0]), *((Phase.NEW, case) for case in first[1:])]
    order += [(Phase.AGAIN, case) for case in first[:repeats]]
    for room in others:
        order += [(Phase.ROOM, room[0]), *((Phase.NEW, case) for case in room[1:])]
    return order


def default_model(scratch: Path) -> Path:
    """SmolLM2's own template takes no tools, so every server gets a file with Qwen2.5's."""
    plain = converted("HuggingFaceTB/SmolLM2-1.7B-Instruct", scratch)
    path = plain.with_stem(f"{plain.stem}-qwen2.5-template")
    if not path.exists():
        template = llama_cpp_sources() / "models" / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja"
        copy = scratch / path.name
        rewrite = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata"]
        run([*rewrite, plain, copy, "--chat-template-file", template])
        copy.rename(path)
    return path
