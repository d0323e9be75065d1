"""Reading the declarations, and checking what the owner typed against them.

Beside its range and description, a declaration's `extra` may hold:

    secret   it is never shown
    takes    what it takes, in words, where its type does not say
    read     a function from the typed text to the value; for a list, from an entry to entries
    split    for a list that commas do not part, a function from the typed text to its entries

A number's unit is the last word of its name.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct, inspect

from appliance.core.errors import InvalidRequestError
from appliance.settings import typed
from appliance.settings.ollama_names import OLLAMA_NAMES

Groups = Iterable[type[Struct]]

# Stands for a secret in listings. A form that sends it back changes nothing.
MASK = "********"

_SWITCHES = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
}
_UNITS = {"mb": typed.MEGABYTES, "megapixels": typed.MEGAPIXELS}
_SECONDS = {"seconds": 1, "minutes": 60}
_UNIT_NAMES = {"mb": " MB", "seconds": " seconds", "minutes": " minutes"}
_LARGEST = 10**6  # Of the fractional numbers that any setting takes.


class Declaration(Struct, frozen=True):
    name: str
    group: type[Struct]
    kind: inspect.Type
    default: object
    help: str
    secret: bool = False
    takes: str = ""
    read: Callable[[str], Any] | None = None
    split: Callable[[str], list[str]] | None = None

    @property
    def accepts(self) -> str:
        match self.kind:
            case _ if self.takes:
                return self.takes
            case inspect.BoolType():
                return "true or false"
            case inspect.LiteralType(values=values):
                return ", ".join(map(str, values))
            case inspect.IntType(le=high) if high and high > 2**32:
                return "a whole number"
            case inspect.IntType(ge=low, le=high):
                return f"{low} to {high}{_UNIT_NAMES.get(self._unit, '')}, in whole numbers"
            case inspect.FloatType(ge=low, le=high):
                return f"{low} to {high}"
            case inspect.VarTupleType(max_length=most):
                return f"a list of up to {most}" if most else "a list"
            case inspect.StrType(max_length=most) if most:
                return f"up to {most} characters"
        return "text"

    def check(self, value: object) -> object:
        """`value` as it is stored, whether it came as JSON or was typed."""
        try:
            return self._fitted(self._understood(value))
        except msgspec.DecodeError as error:
            # Its own words are for programmers. Those of a group's `__post_init__` are not.
            reason = str(error.__cause__ or "")
        except ValueError as error:
            reason = str(error)
        shown = "that" if self.secret else repr(str(value)[:80])
        why = f": {reason}" if reason else ""
        raise InvalidRequestError(
            f"`{self.name}` cannot be {shown}{why}. It takes {self.accepts}.", param=self.name
        )

    def check_saved(self, value: object) -> object:
        """What an earlier release stored comes back as it was, even if it could not be typed."""
        try:
            return self._fitted(value)
        except msgspec.ValidationError:
            return self.check(value)

    @property
    def _unit(self) -> str:
        return self.name.rpartition("_")[2]

    def _fitted(self, value: object) -> object:
        return getattr(msgspec.convert({self.name: value}, self.group), self.name)

    def _understood(self, value: object) -> object:
        match self.kind, value:
            case inspect.VarTupleType(), _:
                return self._list(value)
            case inspect.StrType(), int() | float() if not isinstance(value, bool):
                return str(value)
            case inspect.StrType(), str(text) if self.read:
                return self.read(text)
            case inspect.StrType(), str() if not self.default:
                return value  # Free text, unlike the keywords that have a default.
            case inspect.IntType(), float(number) if number.is_integer():
                return int(number)
            case inspect.BoolType(), 0 | 1:
                return bool(value)
            case _, str(text):
                return self._from_text(text)
        return value

    def _from_text(self, text: str) -> object:
        word = typed.keyword(text)
        match self.kind:
            case inspect.BoolType():
                return _SWITCHES.get(word, word)
            case inspect.LiteralType(values=values) if "on" in values and word in _SWITCHES:
                return "on" if _SWITCHES[word] else "off"
            case inspect.IntType() if self._unit in _SECONDS:
                return typed.whole_time(text, _SECONDS[self._unit])
            case inspect.IntType():
                return typed.whole_number(text, _UNITS.get(self._unit, typed.NO_UNITS))
            case inspect.FloatType(le=most):
                units = typed.PERCENT if most == 1 else typed.NO_UNITS
                return typed.number(text, most or _LARGEST, units)
        return word

    def _list(self, value: object) -> object:
        assert isinstance(self.kind, inspect.VarTupleType)
        are_numbers = isinstance(self.kind.item_type, inspect.FloatType)
        if isinstance(value, str):
            if re.match(r'\s*\[(\s*"|\])', value):
                value = msgspec.json.decode(value)
            elif self.split:
                return self.split(value)
            elif are_numbers:
                return typed.shares(value, _LARGEST)
            else:
                value = typed.entries(value) if self.read else typed.words(value)
        if not isinstance(value, list | tuple) or not all(isinstance(it, str) for it in value):
            return value
        if are_numbers:
            return [typed.number(entry, _LARGEST) for entry in value]
        return [it for entry in value for it in self.read(entry)] if self.read else value


def declarations(groups: Groups) -> dict[str, Declaration]:
    found = {}
    for group in groups:
        info = inspect.type_info(group)
        assert isinstance(info, inspect.StructType)
        for field in info.fields:
            assert isinstance(field.type, inspect.Metadata)
            assert field.type.extra_json_schema
            help_text = field.type.extra_json_schema["description"]
            extra = field.type.extra or {}
            found[field.name] = Declaration(
                field.name, group, field.type.type, field.default, help_text, **extra
            )
    return found


def setting_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def apply_changes(
    groups: Groups,
    stored: Mapping[str, object],
    changes: Mapping[str, object],
    *,
    from_backup: bool = False,
) -> dict[str, object]:
    """`stored` after `changes`, all or none. An empty value goes back to the default."""
    known = declarations(groups)
    result = dict(stored)
    for key, value in changes.items():
        name = setting_name(key)
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean `{near[0]}`?" if near else f"There are: {', '.join(known)}."
            if OLLAMA_NAMES.get(name) in known:
                hint = f"That is Ollama's name for `{OLLAMA_NAMES[name]}`. Set that."
            raise InvalidRequestError(f"There is no setting {key[:80]!r}. {hint}", param=key[:80])
        if value is None or value == "":
            result.pop(name, None)
        elif not (known[name].secret and value == MASK):
            check = known[name].check_saved if from_backup else known[name].check
            result[name] = check(value)
    return result


def with_defaults(groups: Groups, stored: Mapping[str, object]) -> dict[str, object]:
    return {name: stored.get(name, item.default) for name, item in declarations(groups).items()}
