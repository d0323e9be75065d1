"""Tools in a third of the tokens. Only the prompt is shortened: calls are held to the schemas."""

import re
from typing import Any

from msgspec.structs import replace

from appliance.chat.families.family import shapes, to_json
from appliance.chat.schemas import Schema, normalize_parameters, options
from appliance.core.request import Tool

# Not at a full stop that a small letter follows, as in "e.g. this".
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?![a-z'\"])|(?<=\N{IDEOGRAPHIC FULL STOP})|\n")
# A parameter's name nearly always gives these away.
_PLAIN_TYPES = {"string", "integer", "number"}
_TELLING_FORMATS = ("date", "time", "date-time")
_DEEPEST = 3


def abridged(tool: Tool) -> Tool:
    """With the first sentence of its description, and no prose about its parameters."""
    description = _SENTENCE_END.split(tool.description.strip(), maxsplit=1)[0]
    bare = {
        name: {key: value for key, value in schema.items() if key != "description"}
        for name, schema in properties_of(tool).items()
    }
    return replace(tool, description=description, parameters=tool.parameters | {"properties": bare})


def properties_of(tool: Tool) -> dict[str, Schema]:
    listed = tool.parameters.get("properties")
    pairs = listed.items() if isinstance(listed, dict) else ()
    return {name: schema if isinstance(schema, dict) else {} for name, schema in pairs}


def outline(tool: Tool) -> dict[str, Any]:
    """Still a line of JSON. Shown Python signatures, which are shorter, a model writes Python."""
    root = normalize_parameters(tool.parameters)
    listed = {n: s for shape in shapes(root) for n, s in shape.get("properties", {}).items()}
    notes = {name: schema.get("description") for name, schema in properties_of(tool).items()}
    arguments = [
        _labelled(name, schema, root, 0) + (f" ({notes[name]})" if notes.get(name) else "")
        for name, schema in listed.items()
    ]
    line = {"name": tool.name, "description": tool.description, "arguments": arguments}
    required = root.get("required", [])
    return line | {"required": required} if 0 < len(required) < len(listed) else line


def _labelled(name: str, schema: Any, root: Schema, depth: int) -> str:
    values = _values(schema, root, depth)
    return f"{name}: {values}" if values else name


def _values(schema: Any, root: Schema, depth: int) -> str:
    """What a value may be, or nothing where that goes without saying."""
    if depth > _DEEPEST or not isinstance(schema, dict) or not schema:
        return ""
    possible = [option for option in options(schema, root) if option["type"] != ["null"]]
    words = dict.fromkeys(_in_words(option, root, depth) for option in possible)
    return "" if words.keys() <= _PLAIN_TYPES else "|".join(words)


def _in_words(option: Schema, root: Schema, depth: int) -> str:
    [kind] = option["type"]
    if "enum" in option:
        return "|".join(it if isinstance(it, str) else to_json(it) for it in option["enum"])
    if kind in ("integer", "number") and "maximum" in option:
        return f"{option.get('minimum', '')}..{option['maximum']}"
    if kind == "array":
        items = _values(option.get("items"), root, depth + 1)
        return f"list of {items}" if items else "list"
    if kind == "object" and (members := option.get("properties")):
        labels = (_labelled(name, schema, root, depth + 1) for name, schema in members.items())
        return f"{{{', '.join(labels)}}}"
    return str(option["format"] if option.get("format") in _TELLING_FORMATS else kind)
