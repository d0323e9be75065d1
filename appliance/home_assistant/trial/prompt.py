"""What Home Assistant would send from the built-in house: its shapes, but in other words."""

from typing import Any

from msgspec.structs import replace

from appliance.core.request import Chat, Message, Tool
from appliance.home_assistant.trial.cottage import Sentence, cottage

HEADING = "An overview of the areas and the devices in this smart home:"

_SYSTEM = """\
You are the voice assistant of a home that runs Home Assistant.
Your words are spoken aloud, so keep them short, plain and true.
You ARE equipped to answer questions on how things stand in the home right now, because a tool \
fetches the live context. Never say that you have no way of knowing.
Whether a device exists, and of what kind it is, can be read from the static context below.
For a question on a PRESENT state, reading or mode (such as "Is the gate shut?" or "How cold is \
the cellar?"):
    1.  Do not guess, since the static context has no states.
    2.  You MUST call the tool that fetches the live context.
    3.  Reply with the state or the value that the tool has reported.
Questions that have nothing to do with the home are answered from what you know.

Static Context: {heading}
{devices}

When controlling Home Assistant, act through the intent tools every time. A lock is locked by \
intent__HassTurnOn and unlocked by intent__HassTurnOff. For one device, its name and domain are \
enough. For a whole area, the area's name and a domain are enough.
You are in area {room}, so a command that names no place, such as 'lights on', is meant for it.
This conversation began at {clock}."""

_TEXT = {"type": "string"}
_PERCENT = {"type": "integer", "minimum": 0, "maximum": 100}
_PLACES = {"name": _TEXT, "area": _TEXT, "floor": _TEXT}
_COVERS = "awning blind curtain damper door garage gate shade shutter window"
_PLAYERS = "tv speaker receiver projector"


def _list_of(choices: str) -> dict[str, Any]:
    return {"type": "array", "items": _TEXT | {"enum": choices.split()} if choices else _TEXT}


def _targets(domain: str = "", classes: str = "") -> dict[str, Any]:
    targets = _PLACES | {"domain": _list_of(domain)}
    return targets | {"device_class": _list_of(classes)} if classes else targets


def _tool(name: str, description: str, optional: dict[str, Any], **required: Any) -> Tool:
    parameters: dict[str, Any] = {"type": "object", "properties": optional | required}
    if required:
        parameters["required"] = [*required]
    return Tool(name, description, parameters | {"additionalProperties": False})


_ANYTHING = _targets("", f"identify restart update {_COVERS} {_PLAYERS} outlet switch water gas")
_MOVING = _targets("", f"{_COVERS} water gas")
_PLAYING = _targets("media_player", _PLAYERS)

TOOLS = [
    _tool(
        "climate__HassClimateSetTemperature",
        "Changes the temperature that a thermostat aims for",
        _PLACES,
        temperature={"type": "number"},
    ),
    _tool(
        "fan__HassFanSetSpeed",
        "Changes how fast a fan runs",
        _targets("fan"),
        percentage=_PERCENT | {"description": "The new speed, in percent"},
    ),
    _tool(
        "homeassistant__GetLiveContext",
        "Reports the PRESENT state, reading or mode of devices, sensors and areas. Call it to "
        "answer a question on how things are now, and before an action that depends on that. "
        "The name, domain and area narrow the report down, alone or together.",
        {
            "name": _TEXT | {"description": "Only devices with this name, or with it in theirs."},
            "domain": {
                "anyOf": [_TEXT, _list_of("")],
                "description": "Only devices of this domain or these, such as 'lock' or 'sensor'.",
            },
            "area": _TEXT | {"description": "Only devices in the area with this name."},
        },
    ),
    _tool(
        "intent__HassTurnOn",
        "Switches on, opens or presses a device. A lock is locked by it. It is the tool for "
        "'switch on', 'start', 'open' and 'lock'.",
        _ANYTHING,
    ),
    _tool(
        "intent__HassTurnOff",
        "Switches off or closes a device. A lock is unlocked by it. It is the tool for "
        "'switch off', 'shut', 'close' and 'unlock'.",
        _ANYTHING,
    ),
    _tool("intent__HassSetPosition", "Moves a device to a position", _MOVING, position=_PERCENT),
    _tool("intent__HassStopMoving", "Halts a device that is on the move", _MOVING),
    _tool("intent__HassCancelAllTimers", "Ends every timer", {"area": _TEXT}),
    _tool(
        "light__HassLightSet",
        "Changes a light's brightness or color",
        _targets("light")
        | {
            "color": _TEXT,
            "temperature": {"type": "integer", "minimum": 0},
            "brightness": _PERCENT | {"description": "In percent, from 0 for dark to 100 for full"},
        },
    ),
    _tool("media_player__HassMediaUnpause", "Lets a paused media player play on", _PLAYING),
    _tool("media_player__HassMediaPause", "Puts a media player on pause", _PLAYING),
    _tool(
        "media_player__HassSetVolume",
        "Changes how loud a media player is",
        _PLAYING,
        volume_level=_PERCENT | {"description": "The new volume, in percent"},
    ),
]


def opening(sentence: Sentence, clock: str) -> Chat:
    """`clock` ends the system text, so that no cache knows what follows from an earlier trial."""
    devices = "\n".join(
        f"- names: {it.name}\n  domain: {it.domain}\n  areas: {it.area}" for it in cottage().devices
    )
    system = _SYSTEM.format(heading=HEADING, devices=devices, room=sentence.room, clock=clock)
    return Chat([Message("system", system), Message("user", sentence.text)], tools=TOOLS)


def marked(chat: Chat, mark: str) -> Chat:
    """With a start that no cache knows, whether a template begins with the text or the tools."""
    (system, *conversation), (tool, *tools) = chat.messages, chat.tools
    return replace(
        chat,
        messages=[replace(system, content=f"{mark} {system.content}"), *conversation],
        tools=[replace(tool, description=f"{mark} {tool.description}"), *tools],
    )
