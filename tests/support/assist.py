"""Requests in the shape of Home Assistant's, for a small house."""

import asyncio
import json

from appliance.core.request import Chat, Message, Request, Tool
from appliance.home_assistant.assist import Assist

DEVICES = [
    ("Acme Downstairs", "vacuum", "Den, Snug"),
    ("Back Door", "lock", "Kitchen"),
    ("Ceiling Light", "light", "Den, Snug"),
    ("Ceiling Light", "light", "Kitchen"),
    ("Desk Lamp, Work Light", "light", "Study"),
    ("Garage Door", "cover", "Garage"),
    ("Garden Tap", "valve", ""),
    ("House Alarm", "alarm_control_panel", ""),
    ("Kettle", "switch", "Kitchen"),
    ("Kitchen Light", "light", "Kitchen"),
    ("Radio", "media_player", "Kitchen"),
    ("Süße Lampe", "light", "Küche"),
    ("台灯", "light", "书房"),
]
HINT = "When controlling Home Assistant, switch things with intent__HassTurnOn."
_TEXT = {"type": "string"}
_TARGETS = {"name": _TEXT, "area": _TEXT, "floor": _TEXT}
_CLASSES = {"type": "array", "items": {"type": "string", "enum": ["garage", "speaker", "tv"]}}


def _tool(name, description, properties, *required):
    parameters = {"type": "object", "properties": properties, "additionalProperties": False}
    return Tool(name, description, parameters | ({"required": [*required]} if required else {}))


def _for(domain=None):
    items = _TEXT | ({"enum": [domain]} if domain else {})
    return _TARGETS | {"domain": {"type": "array", "items": items}, "device_class": _CLASSES}


def tools(*, timers=True):
    level = {"type": "integer", "minimum": 0, "maximum": 100, "description": "How bright."}
    timer = {"minutes": {"type": "integer"}, "name": _TEXT, "area": _TEXT}
    return [
        _tool("homeassistant__GetLiveContext", "Tells how things are. Ask it often.", _for()),
        _tool("intent__HassTurnOn", "Switches on. It also locks.", _for()),
        *[_tool("intent__HassStartTimer", "Counts down.", timer)] * timers,
        _tool("intent__HassTurnOff", "Switches off.", _for()),
        _tool("light__HassLightSet", "Dims.", _for("light") | {"brightness": level}),
        _tool("media_player__HassMediaPause", "Halts a player.", _for("media_player")),
        _tool("script__feed", "Feeds the cat. Never twice.", _TARGETS | {"grams": level}),
        _tool("vacuum__HassVacuumCleanArea", "Cleans a room.", _TARGETS, "area"),
    ]


def system_text(room="Kitchen", devices=DEVICES, opening="Be brief.", *, timers=True):
    listed = "".join(
        f"- names: {names}\n  domain: {domain}\n" + (f"  areas: {areas}\n" if areas else "")
        for names, domain, areas in devices
    )
    lines = [
        opening,
        "You ARE equipped to answer what the devices are doing.\n",
        f"Static Context: An overview of the areas and the devices in this smart home:\n{listed}",
        HINT,
        f"You are in area {room} and commands are meant for it.",
        *["This device is not able to start timers."] * (not timers),
    ]
    return "\n".join(lines)


def chat(sentence, *later, timers=True, **house):
    messages = [Message("system", system_text(timers=timers, **house)), Message("user", sentence)]
    return Chat([*messages, *later], tools=tools(timers=timers), think=False)


def recognised(chat, **fields):
    return asyncio.run(Assist.recognise(Request(model="any", prompts=[chat], **fields)))


def body(sentence, **house):
    """For OpenAI's and Ollama's clients alike."""
    asked = chat(sentence, **house)
    functions = (
        {"name": it.name, "description": it.description, "parameters": it.parameters}
        for it in asked.tools
    )
    return {
        "messages": [{"role": it.role, "content": it.content} for it in asked.messages],
        "tools": [{"type": "function", "function": function} for function in functions],
    }


def written(tool, **arguments):
    call = json.dumps({"name": tool, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"
