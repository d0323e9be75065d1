"""Home Assistant's tools, devices and results in fewer tokens, and plainer to a small model."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from appliance.chat.families.family import to_json
from appliance.chat.short_tools import abridged, properties_of
from appliance.core.request import Message, Tool
from appliance.home_assistant.house import House
from appliance.home_assistant.tool_names import bare_name, is_intent

# Seldom needed, and a small model fills in whatever it is shown. They may still be written.
_UNLISTED = {"floor", "device_class", "is_volume_muted", "start_hours", "start_seconds"}
# Outlines do not show how targets are written. These are in no house, so a copy switches nothing.
_EXAMPLES = (
    ("Turn on the jetty lamp", "HassTurnOn", {"name": "Jetty Lamp"}),
    ("Turn on the lights in the turret", "HassTurnOn", {"area": "Turret", "domain": ["light"]}),
    ("Open the turret shutter", "HassTurnOn", {"name": "Turret Shutter"}),
    ("Close the turret shutter", "HassTurnOff", {"name": "Turret Shutter"}),
    ("Switch the crypt lights off", "HassTurnOff", {"area": "Crypt", "domain": ["light"]}),
    ("Lights off on the top deck", "HassTurnOff", {"floor": "Top Deck", "domain": ["light"]}),
    ("Set the jetty lamp to 40%", "HassLightSet", {"name": "Jetty Lamp", "brightness": 40}),
    ("Is the kiln on?", "GetLiveContext", {"name": "Kiln"}),
)
_PREFIXED_NAME = re.compile(r"\b\w+__\w+")
# In characters. No context could hold the gain from a longer one.
_LONGEST_RESULT = 200_000


def tool(full: Tool, names: dict[str, str]) -> Tool:
    shown = replace(full, name=names.get(full.name, full.name))
    if not is_intent(full.name):  # Of a script, only its owner's words say what it is for.
        return shown
    listed = {n: s for n, s in properties_of(full).items() if not _goes_unlisted(n, s)}
    return abridged(replace(shown, parameters=full.parameters | {"properties": listed}))


def _goes_unlisted(name: str, schema: dict[str, Any]) -> bool:
    """A tool for one domain needs no `domain`."""
    has_choices = isinstance(items := schema.get("items"), dict) and "enum" in items
    return name in _UNLISTED or (name == "domain" and has_choices)


def examples(tools: list[Tool]) -> str:
    offered = {bare_name(it.name) for it in tools}
    lines = (
        f"{sentence} -> {to_json({'name': name, 'arguments': arguments})}"
        for sentence, name, arguments in _EXAMPLES
        if name in offered
    )
    return "\n".join(["Examples:", *lines])


def devices(house: House) -> str:
    """A line for each area takes half the tokens of the YAML."""
    areas: dict[str, list[str]] = {}
    for device in house.devices:
        area = f"area {device.areas[0]}" if device.areas else "no area"
        areas.setdefault(area, []).append(f"{device.domain} {to_json(device.names[0])}")
    lines = (f"{area}: {', '.join(listed)}" for area, listed in areas.items())
    return "\n".join(["Static Context:", *lines])


def renamed(text: str, names: dict[str, str]) -> str:
    return _PREFIXED_NAME.sub(lambda found: names.get(found[0], found[0]), text)


def message(full: Message, names: dict[str, str]) -> Message:
    if full.role == "tool":
        tool_name = names.get(full.tool_name, full.tool_name)
        return replace(full, content=_result(full.content), tool_name=tool_name)
    calls = [replace(call, name=names.get(call.name, call.name)) for call in full.tool_calls]
    return replace(full, tool_calls=calls)


def _result(text: str) -> str:
    """An intent's success as the names that it reached, and the live context as plain text."""
    try:
        result: Any = msgspec.json.decode(text) if len(text) <= _LONGEST_RESULT else None
    except (ValueError, RecursionError):
        return text
    match result:
        case {"data": dict() as data, "error": False}:
            result = data
    match result:
        case {"result": str() as context, **rest} if rest.keys() <= {"success"}:
            return context
        case {
            "response_type": "action_done",
            "speech": {} as speech,
            "data": {"success": [_, *_] as reached, "failed": []},
            **rest,
        } if not (speech or rest):
            names = [it.get("name") if isinstance(it, dict) else it for it in reached]
            return to_json({"action_done": names})
    return text
