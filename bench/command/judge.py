"""Whether a sentence did to the house what it should."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from bench.command.cases import Scene, State, States
from bench.command.wire import Call
from bench.home_assistant.driver import Answer

# For each entity, the values that differ: of "state", or of an attribute.
Changes = dict[str, dict[str, Any]]

# It only repeats the state.
_DERIVED = "is_closed"


class Verdict(StrEnum):
    RIGHT = "right"
    REFUSED = "refused"
    NO_CALL = "no call"
    WRONG = "wrong"


def judge(
    scene: Scene, before: States, after: States, calls: Sequence[Call], answer: Answer
) -> Verdict:
    if _as_expected(scene, before, after) and _answers(scene, answer):
        return Verdict.RIGHT
    if changes(before, after):
        return Verdict.WRONG
    if not calls:
        return Verdict.NO_CALL
    return Verdict.REFUSED if any(call.error for call in calls) else Verdict.WRONG


def changes(before: States, after: States) -> Changes:
    """An attribute that comes or goes with the state, as brightness does, is no change."""
    found = {}
    for entity, state in before.items():
        old, new = _values(state), _values(after[entity])
        if differing := {key: new[key] for key in old if key in new and new[key] != old[key]}:
            found[entity] = differing
    return found


def _as_expected(scene: Scene, before: States, after: States) -> bool:
    changed = changes(before, after)
    for entity, state in after.items():
        values, expected = _values(state), _values(scene.expect_changes.get(entity, State()))
        judged = {*expected, *changed.get(entity, ())} - {*scene.ignore_changes.get(entity, ())}
        if any(key not in expected or values.get(key) != expected[key] for key in judged):
            return False
    return True


def _answers(scene: Scene, answer: Answer) -> bool:
    wanted = scene.expect_response
    phrases = [wanted] if isinstance(wanted, str) else wanted
    said = not phrases or any(phrase.lower() in answer.speech.lower() for phrase in phrases)
    return said and not answer.failed


def _values(state: State) -> dict[str, Any]:
    values = {"state": state.state} | state.attributes
    return {key: value for key, value in values.items() if value is not None and key != _DERIVED}
