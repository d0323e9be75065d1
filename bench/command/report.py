"""The `command` scenario's results, as Markdown for people and JSON for programs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from bench.command.home import Outcome
from bench.command.judge import Verdict
from bench.command.scenario import Command, Phase
from bench.report import one_line, shown, table
from bench.results import Figure, Series, Summary, ratio
from bench.servers.rockling import Rockling

_SECONDS = Figure("command", "s", distinct_cases=True)
_TIMES = (
    "Seconds from the sentence to the spoken reply, whether right or not: the median, with the "
    "lowest and highest in brackets. Rockling's speed as a multiple of a peer's is taken sentence "
    "by sentence."
)
_TOKENS = "Tokens in a command's first request, and those of them that were not cached:"
_COUNTS = "What came of the sentences, each counted the first time that it was said:"
_TALLIES: dict[str, Callable[[Outcome], bool]] = {
    "right": lambda outcome: outcome.verdict is Verdict.RIGHT,
    "refused by Home Assistant": lambda outcome: outcome.verdict is Verdict.REFUSED,
    "no call": lambda outcome: outcome.verdict is Verdict.NO_CALL,
    "wrong": lambda outcome: outcome.verdict is Verdict.WRONG,
    "of the wrong, changed the house": lambda o: o.verdict is Verdict.WRONG and bool(o.changes),
    "of all, cut off in a loop of calls": lambda outcome: outcome.exchange.cut_off,
    "of all, ended in an error": lambda outcome: outcome.failed,
}


@dataclass
class Report:
    setup: dict[str, str]
    commands: dict[str, list[Command]] = field(default_factory=dict)

    def markdown(self) -> str:
        blocks = ["\n".join(f"- {name}: {one_line(fact)}" for name, fact in self.setup.items())]
        if self.commands:
            blocks += [_TIMES, table([self._times(phase) for phase in self._phases()])]
            blocks += [_TOKENS, table([self._tokens(phase) for phase in self._phases()])]
            counts = [
                {"Outcome": name} | {server: str(count) for server, count in servers.items()}
                for name, servers in self._counts().items()
            ]
            blocks += [_COUNTS, table(counts), "\n".join(self._mishaps())]
        return "\n\n".join(blocks).rstrip()

    def json(self) -> bytes:
        phases = {
            phase.value: {
                "seconds": {
                    server: self._seconds(server, phase).summary for server in self.commands
                },
                "ratios": self._ratios(phase),
            }
            for phase in self._phases()
        }
        results = {"phases": phases, "counts": self._counts(), "commands": self.commands}
        return msgspec.json.format(msgspec.json.encode({"setup": self.setup} | results))

    def _phases(self) -> list[Phase]:
        met = {command.phase for commands in self.commands.values() for command in commands}
        return [phase for phase in Phase if phase in met]

    def _outcomes(self, server: str, *phases: Phase) -> list[Outcome]:
        return [command.outcome for command in self.commands[server] if command.phase in phases]

    def _first_times(self, server: str) -> list[Outcome]:
        return self._outcomes(server, Phase.COLD, Phase.NEW, Phase.ROOM)

    def _seconds(self, server: str, phase: Phase) -> Series:
        return Series([[outcome.seconds for outcome in self._outcomes(server, phase)]])

    def _ratios(self, phase: Phase) -> dict[str, Summary | None]:
        if Rockling.name not in self.commands:
            return {}
        ours = self._seconds(Rockling.name, phase)
        peers = (server for server in self.commands if server != Rockling.name)
        return {peer: ratio(_SECONDS, ours, self._seconds(peer, phase)) for peer in peers}

    def _times(self, phase: Phase) -> dict[str, str]:
        return (
            {"Command": phase.value}
            | {server: shown(self._seconds(server, phase).summary, 1) for server in self.commands}
            | {f"times {peer}": shown(times, 2) for peer, times in self._ratios(phase).items()}
        )

    def _tokens(self, phase: Phase) -> dict[str, str]:
        row = {"Command": phase.value}
        for server in self.commands:
            firsts = [each for o in self._outcomes(server, phase) for each in o.exchange.usage[:1]]
            read = [each.prompt - each.cached for each in firsts if each.cached is not None]
            row[f"{server}, prompt"] = _spread([each.prompt for each in firsts])
            row[f"{server}, read"] = _spread(read)
        return row

    def _counts(self) -> dict[str, dict[str, int]]:
        return {
            name: {server: sum(map(holds, self._first_times(server))) for server in self.commands}
            for name, holds in _TALLIES.items()
        }

    def _mishaps(self) -> Iterator[str]:
        for server in self.commands:
            for outcome in self._first_times(server):
                if outcome.verdict is Verdict.WRONG:
                    yield f'- {server}, wrong, "{outcome.sentence}": {described(outcome)}'
                if outcome.failed:
                    reason = one_line(outcome.exchange.failure or outcome.speech)
                    yield f'- {server}, error, "{outcome.sentence}": {reason}'


def described(outcome: Outcome) -> str:
    calls = (
        f"`{c.name} {msgspec.json.encode(c.arguments).decode()}`" for c in outcome.exchange.calls
    )
    return f"{', '.join(calls) or 'no call'} changed {', '.join(outcome.changes) or 'nothing'}"


def _spread(samples: Sequence[int]) -> str:
    return shown(Summary.of(samples) if samples else None, 0)
