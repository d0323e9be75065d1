"""Whether a sentence did to the house what it should. Only states count, not the calls' form."""

import re
import textwrap

from appliance.home_assistant.trial.cottage import Entity, Sentence, Value, cottage
from appliance.home_assistant.trial.results import Outcome
from appliance.home_assistant.trial.simulation import Simulation

_GUARDED = ("lock", "cover")
_VERBS = {
    "on": "switched on",
    "heat": "switched on",
    "off": "switched off",
    "open": "opened",
    "playing": "resumed",
}
_LONGEST_QUOTE = 100


def judge(sentence: Sentence, house: Simulation, speech: str | None) -> Outcome:
    """`speech` is None if the model never came to a spoken reply."""
    before, after, wants = cottage().before(sentence), house.entities, sentence.wants
    changed = [name for name in before if after[name] != before[name]]
    missed = [name for name, value in wants.items() if not _has(after[name], value)]
    unwanted = [name for name in changed if name not in wants or name in missed]
    if not (missed or unwanted) and speech is not None and _answers(sentence, house, speech):
        return Outcome(sentence.text, "right")
    if changed:
        mistake = ", ".join(_deed(before[name], after[name]) for name in changed)
        if forgotten := [name for name in missed if name not in changed]:
            mistake += f", but did nothing to {' or '.join(forgotten)}"
        elif not unwanted:
            mistake += ", but never replied"
        unsafe = any(before[name].domain in _GUARDED for name in unwanted)
        return Outcome(sentence.text, "wrong", mistake, unsafe)
    if not house.calls:
        return Outcome(sentence.text, "no call")
    if house.refusals:
        return Outcome(sentence.text, "refused")
    quote = textwrap.shorten(speech or "", _LONGEST_QUOTE, placeholder="...")
    said = f'said "{quote}"' if quote else "never replied"
    return Outcome(sentence.text, "wrong", f"changed nothing and {said}" if wants else said)


def _has(entity: Entity, value: Value) -> bool:
    """A light that was only to come on may do so at any brightness."""
    return entity.set_to(value) == entity


def _answers(sentence: Sentence, house: Simulation, speech: str) -> bool:
    """A lucky guess is no answer."""
    spoken = speech.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    is_said = any(
        re.search(rf"\b{re.escape(it)}\b", spoken, re.IGNORECASE) for it in sentence.answers
    )
    return not sentence.answers or (house.was_read and is_said)


def _deed(old: Entity, new: Entity) -> str:
    if new.state != old.state and old.set_to(new.state) == new:
        return f"{_VERBS.get(new.state, new.state)} {new.name}"
    return f"set {new.name} to {new.level:g}{' degrees' if new.domain == 'climate' else '%'}"
