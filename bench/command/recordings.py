"""What real models once wrote for a house's sentences, and a server that writes it again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bench.command.cases import Case, House
from bench.command.wire import Call, Request, calls_in, reply
from bench.errors import BenchError


class _Step(msgspec.Struct):
    """A reply of the model's, or the result of one of its calls."""

    text: str | None = None
    calls: list[Call] = []
    result: dict[str, Any] | None = None


class _Line(msgspec.Struct):
    task: str
    sentence: str
    right: bool
    steps: list[_Step]


class Script(msgspec.Struct):
    """The replies that held calls, and the words that followed them."""

    replies: list[list[Call]] = []
    words: str = "Done."

    def answer(self, request: Request) -> bytes:
        past = calls_in(request)
        if len(past) >= len(self.replies) or self._needs_no_retry(past):
            return reply(request, self.words)
        # Home Assistant has since put its integration's name before each tool's.
        offered = (tool["function"]["name"] for tool in request.get("tools", ()))
        names = {name.rpartition("__")[2]: name for name in offered}
        calls = [Call(names.get(c.name, c.name), c.arguments) for c in self.replies[len(past)]]
        return reply(request, None, calls)

    def _needs_no_retry(self, past: Sequence[Sequence[Call]]) -> bool:
        """What a model wrote after an error, it would not have written after a success."""
        if not past:
            return False
        then, now = self.replies[len(past) - 1], past[-1]
        return any(call.error for call in then) and not any(call.error for call in now)


@dataclass(frozen=True)
class Recording:
    model: str
    task: str
    right: bool
    case: Case
    script: Script


def read_recordings(folder: Path, houses: Sequence[House]) -> list[Recording]:
    # Of one file's scenes with the same sentence, the last one's runs overwrote the others'.
    cases = {(_task(case), case.sentence): case for house in houses for case in house.cases}
    recordings = []
    for file in sorted(folder.glob("recorded-*.jsonl")):
        for line in _read(file):
            if not (case := cases.get((line.task.partition("-")[0], line.sentence))):
                raise BenchError(f"{file} has a run of {line.task}, which is in no house there.")
            model = file.stem.removeprefix("recorded-")
            recordings.append(Recording(model, line.task, line.right, case, _script(line, case)))
    if not recordings:
        raise BenchError(f"{folder} holds no recorded runs, in files named recorded-MODEL.jsonl.")
    return recordings


def _task(case: Case) -> str:
    return re.sub(r"\W+", "_", f"{case.file.parent.name}_{case.file.stem}").lower()


def _read(file: Path) -> list[_Line]:
    try:
        return msgspec.json.Decoder(_Line).decode_lines(file.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise BenchError(f"{file} cannot be read: {error}") from error


def _script(line: _Line, case: Case) -> Script:
    script = Script()
    unanswered: list[Call] = []
    for step in line.steps:
        if step.calls:
            script.replies.append(step.calls)
            unanswered = step.calls.copy()
        elif step.result is not None and unanswered:
            unanswered.pop(0).error = step.result.get("error")
        # Words that are not judged are left out, so that runs with the same calls are alike.
        elif step.text and case.scene.expect_response:
            script.words = step.text
    return script
