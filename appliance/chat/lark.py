"""Writing grammars in llguidance's Lark dialect."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from appliance.chat.schemas import Schema

ANY_TEXT = "/(?s:.*)/"
# Whitespace is fixed, since a small model that may choose it can write it for ever.
# Without the spaces, JSON takes a sixth fewer tokens, but a small model gets more fields wrong.
_JSON_OPTIONS = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "lenient": True,
}
_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = "([01][0-9]|2[0-3])(:[0-5][0-9]){2}(Z|[+-][0-9]{2}:[0-9]{2})?"
_FORMATS = {"date": f"^{_DATE}$", "time": f"^{_TIME}$", "date-time": f"^{_DATE}T{_TIME}$"}
# Of a rule's 64-bit parameter, these count required members. Each other marks an optional one.
_COUNTER_BITS = 12
_COUNTER = f"[0:{_COUNTER_BITS}]"


class Member(NamedTuple):
    # Its grammar at the start of an object, and after another member.
    first: str
    later: str
    required: bool


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def either(expressions: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(expressions))})"


def repeated(item: str, separator: str, least: int, most: int | None) -> str:
    if most is not None and most <= 1:
        items = item if most else '""'
    else:
        items = f"{item} ({separator} {item}){{{max(0, least - 1)},{most - 1 if most else ''}}}"
    return items if least else f"({items})?"


def lacking(mark: str) -> str:
    """For a terminal: text in which `mark` does not occur."""
    return f"({ANY_TEXT} & ~({ANY_TEXT} {literal(mark)} {ANY_TEXT}))"


def text_for(schema: Schema) -> str:
    """For a terminal: a string that fits the schema, written without quotes or escapes."""
    parts = [f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/"]
    if pattern := schema.get("pattern") or _FORMATS.get(schema.get("format", "")):
        before = "" if pattern.startswith("^") else "(?s:.*)"
        after = "" if pattern.endswith("$") else "(?s:.*)"
        core = pattern.removeprefix("^").removesuffix("$").replace("\n", r"\n")
        core = re.sub(r"\\.|/", lambda found: r"\/" if found[0] == "/" else found[0], core)
        parts.append(f"/{before}({core}){after}/")
    return f"({' & '.join(parts)})"


class Rules:
    """A grammar in the making. Methods return expressions, for use in further rules."""

    def __init__(self, control_tokens: Collection[str] = ()) -> None:
        self._control_tokens = control_tokens
        self._lines: list[str] = []
        self._names: dict[str, str] = {}

    def grammar(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def rule(self, body: str) -> str:
        return self._define(body, "rule_{}", lambda: body)

    def recursive(self, key: str, body: Callable[[], str]) -> str:
        """A rule that may come upon itself, by the same key, while its body is written."""
        return self._define(f"key {key}", "rule_{}", body)

    def terminal(self, body: str) -> str:
        return self._define(f"terminal {body}", "TEXT_{}", lambda: body)

    def json(self, schema: Schema) -> str:
        return self.rule(f"%json {json.dumps(schema | {'x-guidance': _JSON_OPTIONS})}")

    def mark(self, text: str) -> str:
        """Markup, in which the model's control tokens count as such."""
        parts = filter(None, re.split(r"(<[^<>]+>|\[[^][]+\])", text))
        return " ".join(f"<{p[1:-1]}>" if p in self._control_tokens else literal(p) for p in parts)

    def through(self, mark: str, text: str = ANY_TEXT) -> str:
        """Text that fits a terminal's body, and then the first `mark`."""
        text = f"({text} & {lacking(mark)})"
        if mark in self._control_tokens:
            return f"{self.terminal(text)} {self.mark(mark)}"
        body = f"{text} {literal(mark)}"
        return self._define(f"lazy {body}", "rule_{}[lazy]", lambda: self.terminal(body))

    def members(self, members: list[Member], separator: str, others: str = "") -> str:
        """Each at most once, and `others` as often as wanted, with separators between them.

        Only the required ones keep their order. None of those can be lost to it, and their names
        then take no step of the model's. The rules' parameter is what has been written so far.
        """
        steps, required, bits = [], 0, iter(range(_COUNTER_BITS, 64))
        for early, late, is_required in members:
            if is_required:
                steps.append((early, late, f"incr({_COUNTER}) %if eq({_COUNTER}, {required})"))
                required += 1
            else:  # One for which no bit is left may be repeated.
                bit = next(bits, None)
                steps.append((early, late, f"set_bit({bit}) %if bit_clear({bit})" if bit else "_"))
        steps += [(others, others, "_")] if others else []
        if not steps:
            return '""'
        end, key = f'"" %if eq({_COUNTER}, {required})', f"{separator} {steps}"

        def going_on() -> str:
            rest = self._names[key]
            return " | ".join([end, *(f"{separator} {it} {rest}::{step}" for _, it, step in steps)])

        rest = self._define(key, "rule_{}::_", going_on)
        beginnings = " | ".join([end, *(f"{it} {rest}::{step}" for it, _, step in steps)])
        first = self._define(beginnings, "rule_{}::_", lambda: beginnings)
        return self.rule(f"{first}::0")  # Used in place, it trips llguidance on a nested self.

    def _define(self, key: str, heading: str, body: Callable[[], str]) -> str:
        if key not in self._names:
            heading = heading.format(len(self._names))
            self._names[key] = heading.removesuffix("[lazy]").removesuffix("::_")
            self._lines.append(f"{heading}: {body()}")
        return self._names[key]
