"""Form fields, generated from the settings' declarations."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import inspect

from appliance.core.errors import InvalidRequestError
from appliance.models.names import normalise
from appliance.settings import appliance, model
from appliance.settings.declarations import Declaration, declarations
from appliance.status.views import ModelDetails

Control = Literal["switch", "menu", "number", "line", "lines", "secret"]

_APPLIANCE = declarations(appliance.GROUPS)
_MODEL = declarations(model.GROUPS)

# A setting stands in the first section whose pattern it matches.
_SECTIONS = {
    "Who gets in": "require_|allowed_|trusted_",
    "Single sign-on": "oidc_",
    "MQTT and alerts": "mqtt_|alert_",
    "Prompt cache": ".*cache|.*warm",
    "Limits": "max_",
    "General": "",
}
_SPELLINGS = {
    **{word: word.upper() for word in ("gpu", "id", "json", "kv", "numa", "oidc", "rkllm", "rpc")},
    "mb": "(MB)",
    "gb": "(GB)",
    "mdns": "mDNS",
    "mqtt": "MQTT",
    "url": "URL",
    "iommu": "IOMMU",
}
_LONG_TEXTS = ("system", "messages", "template")
_WITH_BUTTONS = ("engine", "pinned", "failover")


class Field(NamedTuple):
    name: str
    label: str
    control: Control
    value: str
    default: str
    options: list[str]
    help: str


class Section(NamedTuple):
    title: str
    help: str
    fields: list[Field]

    @property
    def changed(self) -> int:
        return sum(field.value != field.default for field in self.fields)


def appliance_sections(values: Mapping[str, object]) -> list[Section]:
    sections = {title: Section(title, "", []) for title in ("General", *_SECTIONS)}
    for name, declaration in _APPLIANCE.items():
        title = next(title for title, start in _SECTIONS.items() if re.match(start, name))
        sections[title].fields.append(_field(declaration, values[name]))
    return [section for section in sections.values() if section.fields]


def model_sections(details: ModelDetails) -> list[Section]:
    sections: dict[type, Section] = {
        it: Section(it.__name__, it.__doc__ or "", []) for it in model.GROUPS
    }
    for name in details.shown_settings:
        if name not in _WITH_BUTTONS:
            field = _field(_MODEL[name], details.settings[name])
            fields = sections[_MODEL[name].group].fields
            fields.append(_adapter_menu(field, details) if name == "adapter" else field)
    return [section for section in sections.values() if section.fields]


def label(name: str) -> str:
    words = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    return words if name.startswith("mdns") else words[0].upper() + words[1:]


def _field(declaration: Declaration, value: object) -> Field:
    name, kind = declaration.name, declaration.kind
    return Field(
        name=name,
        label=label(name),
        control=_control(declaration),
        value=_as_typed(declaration, value),
        default=_as_typed(declaration, declaration.default),
        options=list(map(str, kind.values)) if isinstance(kind, inspect.LiteralType) else [],
        help=declaration.help,
    )


def _adapter_menu(field: Field, details: ModelDetails) -> Field:
    """It lists one that is set but not installed, or it would seem to be set to none."""
    value = normalise(field.value)
    options = dict.fromkeys(["", *(it.name for it in details.adapters), value])
    return field._replace(control="menu", value=value, options=[*options])


def _control(declaration: Declaration) -> Control:
    match declaration.kind:
        case inspect.BoolType():
            return "switch"
        case inspect.LiteralType():
            return "menu"
        case inspect.IntType() | inspect.FloatType():
            return "number"
    if declaration.secret:
        return "secret"
    return "lines" if declaration.name in _LONG_TEXTS else "line"


def _as_typed(declaration: Declaration, value: object) -> str:
    """The text that `Declaration.check` would turn back into `value`."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if not isinstance(value, list | tuple):
        return str(value)
    plain = ("\n" if declaration.name in _LONG_TEXTS else ", ").join(map(str, value))
    with suppress(InvalidRequestError):
        # A lone stop string would not show how to write a second.
        if not value or (declaration.name != "stop" and declaration.check(plain) == tuple(value)):
            return plain
    return json.dumps(value, ensure_ascii=False)
