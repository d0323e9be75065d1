"""Reading the declarations, and checking what the owner typed against them."""

import difflib
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct, inspect

from appliance.core.errors import InvalidRequestError

Groups = Iterable[type[Struct]]

# Stands for a secret in listings. A form that sends it back changes nothing.
MASK = "********"

_SWITCHES = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
}


class Declaration(Struct, frozen=True):
    name: str
    group: type[Struct]
    kind: inspect.Type
    default: object
    help: str
    secret: bool

    @property
    def accepts(self) -> str:
        match self.kind:
            case inspect.BoolType():
                return "true or false"
            case inspect.LiteralType(values=values):
                return ", ".join(map(str, values))
            case inspect.IntType(le=high) if high and high > 2**32:
                return "a whole number"
            case inspect.IntType(ge=low, le=high) | inspect.FloatType(ge=low, le=high):
                return f"{low} or more" if high is None else f"{low} to {high}"
            case inspect.VarTupleType():
                return "a list"
        return "text"

    def check(self, value: object) -> object:
        """`value` as it is stored, whether it came as JSON or was typed."""
        if isinstance(self.kind, inspect.StrType) and type(value) in (int, float):
            value = str(value)
        try:
            given = {self.name: self._from_text(value) if isinstance(value, str) else value}
            return getattr(msgspec.convert(given, self.group, strict=False), self.name)
        except msgspec.DecodeError as error:
            reason = str(error).partition(" - at `")[0]
            typed = "that" if self.secret else repr(str(value)[:80])
            raise InvalidRequestError(
                f"`{self.name}` cannot be {typed} ({reason}). It takes {self.accepts}.",
                param=self.name,
            ) from None

    def _from_text(self, text: str) -> object:
        word = text.strip().lower()
        match self.kind:
            case inspect.BoolType():
                return _SWITCHES.get(word, word)
            case inspect.LiteralType(values=values) if "on" in values and word in _SWITCHES:
                return "on" if _SWITCHES[word] else "off"
            case inspect.VarTupleType() if word.startswith(('["', "[]")):
                return msgspec.json.decode(text)
            case inspect.VarTupleType() if self.name == "stop":
                # A comma or a space may be the very thing to stop at.
                return [text.replace("\\n", "\n")]
            case inspect.VarTupleType():
                return word.strip("[]").replace(",", " ").split()
            case inspect.StrType() if not self.default:
                return text  # Free text, unlike the keywords that have a default.
        return word


def declarations(groups: Groups) -> dict[str, Declaration]:
    found = {}
    for group in groups:
        info = inspect.type_info(group)
        assert isinstance(info, inspect.StructType)
        for field in info.fields:
            assert isinstance(field.type, inspect.Metadata)
            assert field.type.extra_json_schema
            help_text = field.type.extra_json_schema["description"]
            secret = "secret" in (field.type.extra or {})
            found[field.name] = Declaration(
                field.name, group, field.type.type, field.default, help_text, secret
            )
    return found


def setting_name(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def apply_changes(
    groups: Groups, stored: Mapping[str, object], changes: Mapping[str, object]
) -> dict[str, object]:
    """`stored` after `changes`, all or none. An empty value goes back to the default."""
    known = declarations(groups)
    result = dict(stored)
    for key, value in changes.items():
        name = setting_name(key)
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean `{near[0]}`?" if near else f"There are: {', '.join(known)}."
            raise InvalidRequestError(f"There is no setting {key[:80]!r}. {hint}", param=key[:80])
        if value is None or value == "":
            result.pop(name, None)
        elif not (known[name].secret and value == MASK):
            result[name] = known[name].check(value)
    return result


def with_defaults(groups: Groups, stored: Mapping[str, object]) -> dict[str, object]:
    return {name: stored.get(name, item.default) for name, item in declarations(groups).items()}
