"""The arguments that say what a call acts on. Small models add wrong ones, and are refused.

Once the person and the call have named the same device or area, the others are needless. They are
only ever left out: a name is never changed, and a call never comes to reach more than was named.
"""

from typing import Any

from msgspec.structs import replace

from appliance.chat.schemas import IF_FIRST
from appliance.chat.short_tools import properties_of
from appliance.core.request import Tool
from appliance.home_assistant.house import Device, is_among
from appliance.home_assistant.sentence import Sentence
from appliance.home_assistant.tool_names import is_intent

# A model may answer "close the garage" with HassTurnOn, and only its invented floor saves the day.
_GUARDED = {"lock", "cover", "valve", "alarm_control_panel"}
# These have no device classes, so naming one can only get a call refused.
_CLASSLESS = {"light", "fan", "climate", "vacuum"}
_LONGEST_NAME = 64
_BESIDE_A_NAME = ("area", "floor", "domain", "device_class")


def needless(tool: Tool, arguments: dict[str, Any], said: Sentence) -> list[str]:
    domains = _domains(arguments.get("domain"))
    if not _takes_targets(tool) or _GUARDED & domains:
        return []
    name, area = arguments.get("name"), arguments.get("area")
    is_just_the_area = isinstance(area, str) and is_among(name, (area,))
    if _is_meant(name, said):
        found = _beside_a_device(said.house.called(name)[0], domains, arguments, said)
    elif not name or (is_just_the_area and not said.house.called(name)):
        found = _beside_an_area(domains or _own_domains(tool), arguments, said)
    else:
        return []
    return [it for it in found if it in arguments and it not in _required(tool)]


def narrowed(tools: list[Tool], said: Sentence) -> list[Tool]:
    """For a grammar: what `needless` is sure to drop from a call is not written at all."""
    name = said.names[0] if len(said.names) == 1 and not said.areas else ""
    if name and len(name) <= _LONGEST_NAME and said.is_english and _is_meant(name, said):
        return [_ending_at(name, tool) for tool in tools]
    return tools


def _ending_at(name: str, tool: Tool) -> Tool:
    """A call that begins with any other name, or with another argument, stays as free as it was."""
    listed, required = properties_of(tool), _required(tool)
    if not _takes_targets(tool) or next(iter(listed)) != "name" or "anyOf" in tool.parameters:
        return tool
    short = {key: it for key, it in listed.items() if key in required or key not in _BESIDE_A_NAME}
    named = {"properties": short | {"name": {"const": name}}, "required": ["name", *required]}
    another = {"type": "string", "pattern": _anything_but(name)}
    others = {"properties": listed | {"name": listed["name"] | {IF_FIRST: another}}}
    branches = [tool.parameters | named, tool.parameters | others]
    return replace(tool, parameters={"type": "object", "anyOf": branches})


def _anything_but(text: str) -> str:
    """A pattern for a text that stops short of `text`, parts from it, or goes on."""
    pattern = ".+"
    for character in reversed(text):
        code = f"\\U{ord(character):08x}"
        pattern = f"([^{code}].*|{code}{pattern})?"
    return f"^{pattern}$"


def _is_meant(name: object, said: Sentence) -> bool:
    """And whether that name alone tells it from all others, and a mistake with it is harmless."""
    devices = said.house.called(name)
    return len(devices) == 1 and devices[0].domain not in _GUARDED and said.means(devices[0])


def _beside_a_device(
    device: Device, domains: set[str], arguments: dict[str, Any], said: Sentence
) -> list[str]:
    area = arguments.get("area")
    # It may be a place that was said in other words, where Home Assistant has no such device.
    if area and not (said.is_english or is_among(area, said.house.areas)):
        return []
    needless = ["device_class"] if device.domain in domains else ["domain", "device_class"]
    return needless + ["area"] * (not said.has(area)) + _invented_floor(arguments, said)


def _beside_an_area(domains: set[str], arguments: dict[str, Any], said: Sentence) -> list[str]:
    """Without a domain, the call would reach all that is in the area, its locks too."""
    area = arguments.get("area")
    places = {device.areas for device in said.house.within(area)}
    is_named = len(places) == 1 and is_among(area, said.areas)
    if not (is_named and domains and all(map(said.means_all, domains))):
        return []
    needless = ["name", "device_class"] if domains <= _CLASSLESS else []
    return needless + _invented_floor(arguments, said)


def _invented_floor(arguments: dict[str, Any], said: Sentence) -> list[str]:
    floor = arguments.get("floor")
    return [] if said.has(floor) and not is_among(floor, said.house.areas) else ["floor"]


def _takes_targets(tool: Tool) -> bool:
    """A timer's `name` is not a device's."""
    has_both = {"name", "area"} <= properties_of(tool).keys()
    return has_both and is_intent(tool.name) and "Timer" not in tool.name


def _required(tool: Tool) -> list[Any]:
    required = tool.parameters.get("required")
    return required if isinstance(required, list) else []


def _own_domains(tool: Tool) -> set[str]:
    items = properties_of(tool).get("domain", {}).get("items")
    return _domains(items.get("enum")) if isinstance(items, dict) else set()


def _domains(value: object) -> set[str]:
    listed = value if isinstance(value, list) else [value]
    return {str(domain) for domain in listed if domain}
