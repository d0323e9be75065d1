"""How Home Assistant finds a call's targets, what it does to them, and what it answers."""

import json
import math
from typing import Any

from appliance.chat.short_tools import properties_of
from appliance.core.request import Tool, ToolCall
from appliance.home_assistant.house import is_among
from appliance.home_assistant.tool_names import bare_name
from appliance.home_assistant.trial.cottage import Entities, Entity, Value
from appliance.home_assistant.trial.prompt import HEADING, TOOLS

Slots = dict[str, Any]

# For each domain, the states that HassTurnOn and HassTurnOff lead to.
_ON_AND_OFF = {
    **dict.fromkeys(("light", "switch", "fan", "media_player"), ("on", "off")),
    "climate": ("heat", "off"),
    "cover": ("open", "closed"),
    "lock": ("locked", "unlocked"),
}
# What the live context calls each domain's level, and what it makes of 100 percent.
_LEVELS = {
    "light": ("brightness", 255),
    "fan": ("percentage", 100),
    "cover": ("current_position", 100),
    "climate": ("temperature", 100),
    "media_player": ("volume_level", 1),
}


class _RefusedError(Exception):
    """Its arguments are Home Assistant's name for the error, and a text for the model."""


class Simulation:
    """It has no floors, timers or colours."""

    def __init__(self, entities: Entities) -> None:
        self.entities = dict(entities)
        self.calls = 0
        self.refusals = 0
        self.was_read = False

    def answer(self, call: ToolCall) -> str:
        self.calls += 1
        try:
            result = {"data": self._carry_out(call), "error": False}
        except _RefusedError as refusal:
            self.refusals += 1
            kind, text = refusal.args
            result = {"data": {"error": kind, "error_text": text}, "error": True}
        return json.dumps(result, ensure_ascii=False, separators=(",", ":"))

    def _carry_out(self, call: ToolCall) -> dict[str, Any]:
        if not (tool := next((it for it in TOOLS if it.name == call.name), None)):
            raise _RefusedError("HomeAssistantError", "There is no such tool")
        intent, slots = bare_name(tool.name), _slots(tool, call.arguments)
        if intent == "GetLiveContext":
            return {"result": self._live_context(slots)}
        reached = [] if intent == "HassCancelAllTimers" else self._act(intent, slots)
        targets = [{"name": it.name, "type": "entity", "id": it.id} for it in reached]
        outcome = {"success": targets, "failed": []}
        return {"speech": {}, "response_type": "action_done", "data": outcome}

    def _act(self, intent: str, slots: Slots) -> list[Entity]:
        if slots.get("name") == "all":
            del slots["name"]
        has_target = slots.keys() & {"name", "area", "floor", "domain", "device_class"}
        if not has_target and intent != "HassClimateSetTemperature":
            raise _RefusedError("IntentHandleError", "A call cannot be meant for every device")
        values = {it: _new_value(intent, slots, it) for it in self._matching(slots)}
        reached = {it.name: it.set_to(value) for it, value in values.items() if value is not None}
        if not reached:
            raise _RefusedError("IntentHandleError", "No device that was named can do that")
        self.entities |= reached
        return [*reached.values()]

    def _live_context(self, slots: Slots) -> str:
        part = slots.pop("name", "").strip().casefold()
        found = [it for it in self._matching(slots) if part in it.name.casefold() or part in it.id]
        if not found:
            raise _no_match("name")
        self.was_read = True
        return "\n".join([f"Live Context: {HEADING}", *map(_report, found)])

    def _matching(self, slots: Slots) -> list[Entity]:
        """Every argument has to fit, so one that is made up gets the call refused."""
        found = [*self.entities.values()]
        for slot in ("domain", "name", "device_class", "floor", "area"):
            if slot in slots and not (
                found := [it for it in found if _fits(it, slot, slots[slot])]
            ):
                raise _no_match(slot)
        return found


def _no_match(slot: str) -> _RefusedError:
    return _RefusedError("MatchFailedError", f"No device fits the {slot} that was given")


def _fits(entity: Entity, slot: str, value: Any) -> bool:
    match slot:
        case "name":
            return value == entity.id or is_among(value, (entity.name,))
        case "area":
            return is_among(value, (entity.area,))
        case "domain" | "device_class":
            return getattr(entity, slot) in value
    return False


def _new_value(intent: str, slots: Slots, entity: Entity) -> Value | None:
    """None if it cannot do that."""
    value: Value | None = None
    match intent, entity.domain, entity.state:
        case "HassTurnOn", "media_player", "playing":
            value = "playing"
        case "HassTurnOn" | "HassTurnOff", domain, _ if domain in _ON_AND_OFF:
            value = _ON_AND_OFF[domain][intent == "HassTurnOff"]
        case "HassLightSet", "light", _:
            value = slots.get("brightness", "on")
        case "HassFanSetSpeed", "fan", _:
            value = slots["percentage"]
        case "HassSetPosition", "cover", _:
            value = slots["position"]
        case "HassStopMoving", "cover", _:
            value = entity.level
        case "HassClimateSetTemperature", "climate", _:
            value = slots["temperature"]
        case "HassSetVolume", "media_player", _:
            value = slots["volume_level"]
        case "HassMediaPause", "media_player", "playing":
            value = "paused"
        case "HassMediaUnpause", "media_player", "paused":
            value = "playing"
    return value


def _slots(tool: Tool, arguments: dict[str, Any]) -> Slots:
    """A blank argument counts as none, and a tool for one domain reaches no other."""
    schemas = properties_of(tool)
    given = {key: it for key, it in arguments.items() if it not in (None, "", [])}
    try:
        slots = {key: _coerced(it, schemas[key]) for key, it in given.items() if key in schemas}
        if not slots.keys() >= {*tool.parameters.get("required", ())}:
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        text = f"The arguments do not suit {bare_name(tool.name)}"
        raise _RefusedError("InvalidSlotInfo", text) from None
    if own_domains := schemas.get("domain", {}).get("items", {}).get("enum"):
        slots["domain"] = own_domains
    return slots


def _coerced(value: Any, schema: dict[str, Any]) -> Any:
    """As leniently as Home Assistant: "40" is a number, and one item is a list."""
    match schema.get("type", "array"):
        case "array":
            items = value if isinstance(value, list) else [value]
            return [_coerced(item, schema.get("items", {"type": "string"})) for item in items]
        case "string":
            if not isinstance(value, list | dict) and value in schema.get("enum", [value]):
                return str(value)
        case kind:
            number = int(value) if kind == "integer" else float(value)
            if schema.get("minimum", -math.inf) <= number <= schema.get("maximum", math.inf):
                return number
    raise ValueError


def _report(entity: Entity) -> str:
    attributes = {"device_class": entity.device_class, "unit_of_measurement": entity.unit}
    if entity.level is not None and entity.state != "off":
        name, full = _LEVELS[entity.domain]
        attributes[name] = f"'{round(entity.level * full / 100, 2):g}'"
    listed = [f"    {name}: {value}" for name, value in attributes.items() if value]
    lines = [
        f"- names: {entity.name}",
        f"  domain: {entity.domain}",
        f"  state: '{entity.state}'",
        f"  areas: {entity.area}",
    ]
    return "\n".join([*lines, "  attributes:", *listed] if listed else lines)
