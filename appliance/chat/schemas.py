"""The JSON schemas that apps really send, made fit for a grammar and a validator."""

import json
import re
from collections.abc import Callable
from typing import Any

from appliance.chat.references import target_of

Schema = dict[str, Any]

TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_ALIASES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_ALIASES |= {"list": "array", "dict": "object"}

DEFINITIONS = "$defs"
_DEFINED = f"#/{DEFINITIONS}/"
_MAPS = {"properties", "patternProperties", "dependentSchemas", DEFINITIONS}
LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SINGLES = {"items", "additionalProperties", "propertyNames", "contains"}
# Rockling's own keyword: the schema that an argument has to fit instead, if it is written first.
IF_FIRST = "x-if-first"
_SINGLES |= {"not", "if", "then", "else", IF_FIRST}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}


def normalize(schema: Schema) -> Schema:
    """Only the keywords that say something and are well formed.

    Whatever is referred to becomes a definition, so that it is still there when parts are moved.
    """
    targets: list[Schema] = []
    numbers: dict[int, int] = {}

    def defined(target: Schema) -> str:
        if id(target) not in numbers:
            numbers[id(target)] = len(targets)
            targets.append(target)
        return f"{_DEFINED}{numbers[id(target)]}"

    def normalize_one(node: Schema) -> Schema:
        kept = {key: value for key, value in node.items() if _is_usable(key, value)}
        kept |= {key: int(kept[key]) for key in _COUNTS & kept.keys()}
        kept.pop(DEFINITIONS, None)
        if "$ref" in kept and (target := target_of(kept.pop("$ref"), schema)):
            kept["$ref"] = defined(target)
        words = re.findall(r"\w+", str(node.get("type") or "").lower())
        named = [kind for kind in TYPES if kind in {_ALIASES.get(word, word) for word in words}]
        if not named and "properties" in kept:
            named = ["object"]
        if named:
            kept["type"] = named + ["null"] * (node.get("nullable") is True and "null" not in named)
        if "required" in kept:
            kept["required"] = [*dict.fromkeys(n for n in kept["required"] if isinstance(n, str))]
        return kept

    normal = map_nodes(normalize_one, schema)
    # The list grows meanwhile, by what the targets refer to.
    definitions = {str(at): map_nodes(normalize_one, it) for at, it in enumerate(targets)}
    return normal | {DEFINITIONS: definitions} if definitions else normal


def normalize_parameters(parameters: Schema) -> Schema:
    """A tool that lists no parameters takes none."""
    schema = normalize(parameters) | {"type": ["object"]}
    if not (schema.get("properties") or schema.keys() & {"$ref", "required", *LISTS}):
        schema.setdefault("additionalProperties", False)
    return schema


def without_patterns(schema: Schema) -> Schema:
    return filter_keywords(schema, lambda key: key not in ("pattern", "patternProperties"))


def has_descriptions(node: object) -> bool:
    """Takes a schema as it was sent, since `normalize` drops them."""
    if isinstance(node, dict):
        return isinstance(node.get("description"), str) or has_descriptions([*node.values()])
    return isinstance(node, list) and any(map(has_descriptions, node))


def options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that a schema allows, each with one type and no reference on top."""
    if not isinstance(schema, dict) or depth > 8:
        return [] if schema is False else [{"type": [kind]} for kind in TYPES]
    if "$ref" in schema or schema.keys() & {"allOf", "anyOf", "oneOf"}:
        parts = own_options(_followed(schema, root), root)
        return [found for part in parts for found in options(part, root, depth + 1)]
    if (values := choices(schema)) is not None:
        kinds = {kind: [value for value in values if type_of(value) == kind] for kind in TYPES}
        return [{"type": [kind], "enum": found} for kind, found in kinds.items() if found]
    return [schema | {"type": [kind]} for kind in schema.get("type", TYPES)]


def choices(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def type_of(value: object) -> str:
    return "null" if value is None else _ALIASES[type(value).__name__]


def parameter_types(parameters: Schema) -> dict[str, list[str]]:
    return {
        name: [option["type"][0] for option in options(value, parameters)]
        for shape in options(parameters, parameters)
        for name, value in shape.get("properties", {}).items()
    }


def standalone(schema: Schema, root: Schema) -> Schema:
    """A part of `root`, with the definitions that it may refer to."""
    if DEFINITIONS in root and '"$ref"' in json.dumps(schema):
        return schema | {DEFINITIONS: root[DEFINITIONS]}
    return schema


def _is_usable(key: str, value: object) -> bool:
    if key in _COUNTS | _BOUNDS:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return value > 0 if key == "multipleOf" else key in _BOUNDS or value >= 0
    if key in LISTS | {"enum", "required"}:
        return isinstance(value, list) and bool(value)
    if key in _MAPS | _SINGLES:
        return isinstance(value, dict) or (key in _SINGLES and isinstance(value, bool))
    if key in ("pattern", "format", "$ref"):
        return isinstance(value, str)
    return key == "const" or (key == "uniqueItems" and value is True)


def map_nodes(change: Callable[[Schema], Schema], node: Schema) -> Schema:
    def child(value: object) -> Schema | bool:
        if isinstance(value, bool):
            return value
        return map_nodes(change, value if isinstance(value, dict) else {"type": value})

    changed = dict(change(node))
    for key, value in changed.items():
        if key in _MAPS:
            changed[key] = {name: child(item) for name, item in value.items()}
        elif key in LISTS:
            changed[key] = [child(item) for item in value]
        elif key in _SINGLES:
            changed[key] = child(value)
    return changed


def filter_keywords(schema: Schema, wanted: Callable[[str], bool]) -> Schema:
    return map_nodes(lambda node: {key: node[key] for key in filter(wanted, node)}, schema)


def _followed(node: Schema, root: Schema) -> Schema:
    if "$ref" not in node:
        return node
    beside = {key: value for key, value in node.items() if key != "$ref"}
    return _both(root[DEFINITIONS][node["$ref"].removeprefix(_DEFINED)], beside)


def own_options(node: Schema, root: Schema) -> list[Schema]:
    """A node's branches, each joined with what the node says of them all."""
    shared = {k: v for k, v in node.items() if k not in ("allOf", "anyOf", "oneOf", DEFINITIONS)}
    for part in node.get("allOf", []):
        if isinstance(part, dict):
            shared = _both(shared, _followed(part, root))
    if not (branches := node.get("anyOf") or node.get("oneOf")):
        return [shared]
    usable: list[Schema] = [
        {} if branch is True else branch for branch in branches if branch is not False
    ]
    return [_both(shared, _followed(b, root) if "properties" in shared else b) for b in usable]


def _both(first: Schema, second: Schema) -> Schema:
    joined = first | second
    if "required" in first and "required" in second:
        joined["required"] = [*dict.fromkeys(first["required"] + second["required"])]
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        joined["properties"] = ours | theirs
        for name in ours.keys() & theirs.keys():
            if isinstance(ours[name], dict) and isinstance(theirs[name], dict):
                joined["properties"][name] = _both(ours[name], theirs[name])
    return joined
