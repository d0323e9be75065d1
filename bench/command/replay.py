"""Recorded calls reach a real Home Assistant twice: as they were, and through Rockling."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import msgspec

from bench.command.cases import Case, Fixtures, House
from bench.command.home import Outcome, furnished
from bench.command.judge import Verdict
from bench.command.recordings import Recording, Script
from bench.command.report import described
from bench.command.wire import Call, serving
from bench.report import table
from bench.servers.base import MODEL_NAME
from bench.servers.rockling import Rockling

# Home Assistant asks ten times, and only a request shows what became of the reply before it.
_MAX_REPLIES = 9
_GUARDED = {"lock", "cover", "valve"}


@dataclass(frozen=True)
class Run:
    model: str
    task: str
    recorded_right: bool
    direct: Outcome
    through: Outcome
    # Rockling changed a call on a lock, a cover or a valve.
    touched_guarded: bool

    @property
    def agrees(self) -> bool:
        return self.recorded_right == (self.direct.verdict is Verdict.RIGHT)

    @property
    def changed(self) -> bool:
        direct, through = self.direct, self.through
        same_calls = direct.exchange.calls == through.exchange.calls
        return not (same_calls and direct.verdict is through.verdict)


def replay(
    houses: Sequence[House], recordings: Sequence[Recording], settings: Sequence[str], scratch: Path
) -> list[Run]:
    script = Script()
    rockling = Rockling(scratch)
    runs = []
    with serving(lambda request: script.answer(request)) as url, rockling.running():
        rockling.call("connect", url, "--name", MODEL_NAME)
        if settings:
            rockling.call("set", MODEL_NAME, *settings)
        for house in houses:
            if not (alike := _alike(house, recordings)):
                continue
            click.echo(f"Replaying {len(alike)} different runs in {house.folder}.", err=True)
            script = Script()
            with furnished(house.fixtures, url, _MAX_REPLIES, scratch) as home:
                for group in alike:
                    script, case = group[0].script, group[0].case
                    direct, through = home.say(case, url), home.say(case, rockling.url)
                    touched = touches_guarded(house.fixtures, case, direct, through)
                    runs += [Run(r.model, r.task, r.right, direct, through, touched) for r in group]
    return runs


def _alike(house: House, recordings: Sequence[Recording]) -> list[list[Recording]]:
    """The same calls for the same sentence do the same, so they are replayed once."""
    groups: dict[tuple[Case, bytes], list[Recording]] = {}
    for recording in recordings:
        if recording.case in house.cases:
            key = recording.case, msgspec.json.encode(recording.script)
            groups.setdefault(key, []).append(recording)
    return list(groups.values())


def touches_guarded(fixtures: Fixtures, case: Case, direct: Outcome, through: Outcome) -> bool:
    """Errs towards yes: any changed call counts where the sentence or the effect is on one."""
    pairs = zip(direct.exchange.calls, through.exchange.calls, strict=False)
    altered = [call for a, b in pairs if _written(a) != _written(b) for call in (a, b)]
    guarded = {e.id: e.name for e in fixtures.entities if e.id.partition(".")[0] in _GUARDED}
    if any(direct.changes.get(entity) != through.changes.get(entity) for entity in guarded):
        return True
    if guarded.keys() & {*case.scene.setup, *case.scene.expect_changes}:
        return bool(altered)
    words = _GUARDED | {name.lower() for name in guarded.values()}
    return any(words.intersection(_values(call)) for call in altered)


def _written(call: Call) -> tuple[str, object]:
    return call.name, call.arguments


def _values(call: Call) -> Iterator[str]:
    for value in call.arguments.values():
        yield from (str(each).lower() for each in (value if isinstance(value, list) else [value]))


def markdown(runs: Sequence[Run]) -> str:
    models = {run.model: [r for r in runs if r.model == run.model] for run in runs}
    rows = [row for model, own in models.items() for row in _rows(model, own)]
    sections = {
        "Runs whose direct verdict is not the recorded one": [
            f"{_title(run)} was {'' if run.recorded_right else 'not '}right, and is "
            f"{run.direct.verdict}: {described(run.direct)}"
            for run in runs
            if not run.agrees
        ],
        "Runs that Rockling changed": [_change(run) for run in runs if run.changed],
        "Runs in which it changed a call on a lock, cover or valve": [
            _change(run) for run in runs if run.touched_guarded
        ],
    }
    blocks = [table(rows)]
    for title, lines in sections.items():
        listed = (f"\n- {count} x {line}" for line, count in Counter(lines).items())
        blocks.append(f"{title}: {len(lines)}{''.join(listed)}")
    return "\n\n".join(blocks)


def _rows(model: str, runs: Sequence[Run]) -> Iterator[dict[str, str]]:
    recorded = {Verdict.RIGHT: sum(run.recorded_right for run in runs)}
    yield {"Model": model, "Pass": "recorded"} | {v: str(recorded.get(v, "-")) for v in Verdict}
    for name, verdicts in (
        ("direct", Counter(run.direct.verdict for run in runs)),
        ("through Rockling", Counter(run.through.verdict for run in runs)),
    ):
        yield {"Model": model, "Pass": name} | {v: str(verdicts[v]) for v in Verdict}


def _title(run: Run) -> str:
    return f'{run.model}, "{run.direct.sentence}"'


def _change(run: Run) -> str:
    verdicts = f"{run.direct.verdict} to {run.through.verdict}"
    return f"{_title(run)}, {verdicts}: {described(run.direct)}; then {described(run.through)}"
