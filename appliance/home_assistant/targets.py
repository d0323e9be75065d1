"""The arguments that say what a call acts on. Small models add wrong ones, and are refused.

Once the person and the call have named the same device or area, the others are needless. They are
only ever left out: a name is never changed, and a call never comes to reach more than was named.
"""

from typing import Any

from msgspec.structs import replace

from appliance.chat.short_tools import properties_of
from appliance.core.request import Tool
from appliance.home_assistant.house import Device, Mentions, is_among
from appliance.home_assistant.tool_names import is_intent

# A model may answer "close the garage" with HassTurnOn, and only its invented floor saves the day.
_GUARDED = {"lock", "cover", "valve", "alarm_control_panel"}
# These have no device classes, so naming one can only get a call refused.
_CLASSLESS = {"light", "fan", "climate", "vacuum"}
_BESIDE_A_NAME = ("area", "floor", "domain", "device_class")


def needless(tool: Tool, arguments: dict[str, Any], said: Mentions) -> list[str]:
    domains = _domains(arguments.get("domain"))
    if not _takes_targets(tool) or _GUARDED & domains:
        return []
    name, area = arguments.get("name"), arguments.get("area")
    if devices := said.house.called(name):
        found = _beside_a_device(devices, domains, arguments, said)
    elif not name or (isinstance(area, str) and is_among(name, (area,))):
        found = _beside_an_area(domains or _own_domains(tool), arguments, said)
    else:
        return []
    return [it for it in found if it in arguments and it not in _required(tool)]


def narrowed(tool: Tool, said: Mentions) -> Tool:
    """For a grammar. Where only devices were named, a call that has a `name` stops at that."""
    namesakes = (said.house.called(device.names[0]) for device in said.devices)
    is_clear = said.only_devices and all(map(_is_plain, namesakes))
    if not (is_clear and _takes_targets(tool)) or "anyOf" in tool.parameters:
        return tool
    listed, required = properties_of(tool), _required(tool)
    named = {key: it for key, it in listed.items() if key in required or key not in _BESIDE_A_NAME}
    unnamed = {key: it for key, it in listed.items() if key != "name"}
    branches = [tool.parameters | {"properties": named, "required": ["name", *required]}]
    if "name" not in required:
        branches.append(tool.parameters | {"properties": unnamed})
    return replace(tool, parameters={"type": "object", "anyOf": branches})


def _beside_a_device(
    devices: list[Device], domains: set[str], arguments: dict[str, Any], said: Mentions
) -> list[str]:
    if not (_is_plain(devices) and said.names(devices[0])):
        return []
    needless = ["device_class"] if devices[0].domain in domains else ["domain", "device_class"]
    # "The desk lamp in the attic" may be another one, which Home Assistant does not have.
    if not said.has(arguments.get("area")):
        needless.append("area")
    return needless + _invented_floor(arguments, said)


def _beside_an_area(domains: set[str], arguments: dict[str, Any], said: Mentions) -> list[str]:
    """Without a domain, the call would reach all that is in the area, its locks too."""
    area = arguments.get("area")
    places = {device.areas for device in said.house.within(area)}
    is_named = len(places) == 1 and is_among(area, said.areas)
    if not (is_named and domains and all(map(said.names_kind, domains))):
        return []
    needless = ["name", "device_class"] if domains <= _CLASSLESS else []
    return needless + _invented_floor(arguments, said)


def _invented_floor(arguments: dict[str, Any], said: Mentions) -> list[str]:
    floor = arguments.get("floor")
    return [] if said.has(floor) and not is_among(floor, said.house.areas) else ["floor"]


def _is_plain(namesakes: list[Device]) -> bool:
    """Whether its name alone tells a device from all others, and a mistake with it is harmless."""
    return len(namesakes) == 1 and namesakes[0].domain not in _GUARDED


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
