"""The JSON schemas that apps really send, made fit for a grammar and a validator."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_NICKNAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_NICKNAMES |= {"list": "array", "dict": "object"}

_DEFINITIONS = ("$defs", "definitions")
_MAPS = {"properties", "patternProperties", "dependentSchemas", *_DEFINITIONS}
_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SINGLES = {"items", "additionalProperties", "propertyNames", "contains"}
_SINGLES |= {"not", "if", "then", "else"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_SHAPE = {"type", "properties", "required", "items", "additionalProperties", "enum", "const"}
_SHAPE |= {"anyOf", "$ref", *_DEFINITIONS}
# Every order of more items than this would make a large grammar.
_MOST_PERMUTED = 4


def tidy(schema: Schema) -> Schema:
    """Only the keywords that say something and are well formed. Nothing points outside."""

    def tidy_one(node: Schema) -> Schema:
        kept = {key: value for key, value in node.items() if _is_usable(key, value)}
        kept |= {key: int(kept[key]) for key in _COUNTS & kept.keys()}
        if "$ref" in kept and resolve(kept["$ref"], schema) is None:
            del kept["$ref"]
        words = re.findall(r"\w+", str(node.get("type") or "").lower())
        named = [kind for kind in TYPES if kind in {_NICKNAMES.get(word, word) for word in words}]
        if not named and "properties" in kept:
            named = ["object"]
        if named:
            kept["type"] = named + ["null"] * (node.get("nullable") is True and "null" not in named)
        if "required" in kept:
            kept["required"] = [*dict.fromkeys(n for n in kept["required"] if isinstance(n, str))]
        return kept

    return _everywhere(tidy_one, schema)


def tidy_parameters(parameters: Schema) -> Schema:
    """A tool that lists no parameters takes none."""
    schema = tidy(parameters) | {"type": ["object"]}
    if not (schema.get("properties") or schema.keys() & {"$ref", "required", *_LISTS}):
        schema.setdefault("additionalProperties", False)
    return schema


def ever_looser(schema: Schema) -> Iterator[Schema]:
    """What to enforce of a tidy schema, from all of it down to its outermost type."""
    yield _enforceable(schema)
    yield _enforceable(without_patterns(schema))
    yield _enforceable(_only(schema, lambda key: key in _SHAPE | _LISTS))
    names = [*schema.get("properties", {}), *schema.get("required", [])]
    outline = {key: schema[key] for key in ("type", "required") if key in schema}
    yield _narrowed(outline | {"properties": {name: {} for name in names}})


def without_patterns(schema: Schema) -> Schema:
    return _only(schema, lambda key: key not in ("pattern", "patternProperties"))


def options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that a schema allows, each with one type and no reference on top."""
    if not isinstance(schema, dict) or depth > 8:
        return [] if schema is False else [{"type": [kind]} for kind in TYPES]
    if "$ref" in schema or schema.keys() & {"allOf", "anyOf", "oneOf"}:
        parts = _own_options(_followed(schema, root), root)
        return [found for part in parts for found in options(part, root, depth + 1)]
    if (values := choices(schema)) is not None:
        kinds = {kind: [value for value in values if type_of(value) == kind] for kind in TYPES}
        return [{"type": [kind], "enum": found} for kind, found in kinds.items() if found]
    return [schema | {"type": [kind]} for kind in schema.get("type", TYPES)]


def choices(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def type_of(value: object) -> str:
    return "null" if value is None else _NICKNAMES[type(value).__name__]


def parameter_types(parameters: Schema) -> dict[str, list[str]]:
    return {
        name: [option["type"][0] for option in options(value, parameters)]
        for shape in options(parameters, parameters)
        for name, value in shape.get("properties", {}).items()
    }


def resolve(reference: str, root: Schema) -> Schema | None:
    if reference == "#":
        return root
    found = re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", reference)
    group = root.get(found[1]) if found else None
    if not found or not isinstance(group, dict):
        return None
    target = group.get(found[2].replace("~1", "/").replace("~0", "~"))
    return target if isinstance(target, dict) else None


def _is_usable(key: str, value: object) -> bool:
    if key in _COUNTS | _BOUNDS:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return value > 0 if key == "multipleOf" else key in _BOUNDS or value >= 0
    if key in _LISTS | {"enum", "required"}:
        return isinstance(value, list) and bool(value)
    if key in _MAPS | _SINGLES:
        return isinstance(value, dict) or (key in _SINGLES and isinstance(value, bool))
    if key in ("pattern", "format", "$ref"):
        return isinstance(value, str)
    return key == "const" or (key == "uniqueItems" and value is True)


def _with_children(change: Callable[[Schema], Schema], node: Schema) -> Schema:
    def child(value: object) -> Schema | bool:
        if isinstance(value, bool):
            return value
        return change(value if isinstance(value, dict) else {"type": value})

    changed = dict(node)
    for key, value in node.items():
        if key in _MAPS:
            changed[key] = {name: child(item) for name, item in value.items()}
        elif key in _LISTS:
            changed[key] = [child(item) for item in value]
        elif key in _SINGLES:
            changed[key] = child(value)
    return changed


def _everywhere(change: Callable[[Schema], Schema], node: Schema) -> Schema:
    return _with_children(lambda child: _everywhere(change, child), change(node))


def _only(schema: Schema, wanted: Callable[[str], bool]) -> Schema:
    return _everywhere(lambda node: {key: node[key] for key in filter(wanted, node)}, schema)


def _enforceable(root: Schema) -> Schema:
    """Branches are joined with their parent first, or closing one would shut out the other."""

    def settle(node: Schema) -> Schema:
        if not node.keys() & {"allOf", "anyOf", "oneOf"}:
            return _narrowed(node)
        definitions = {key: node[key] for key in _DEFINITIONS if key in node}
        return {"anyOf": _own_options(node, root)} | definitions

    return _everywhere(settle, root)


def _followed(node: Schema, root: Schema) -> Schema:
    if "$ref" not in node:
        return node
    beside = {key: value for key, value in node.items() if key != "$ref"}
    return _both(resolve(node["$ref"], root) or {}, beside)


def _own_options(node: Schema, root: Schema) -> list[Schema]:
    """A node's branches, each joined with what the node says of them all."""
    shared = {k: v for k, v in node.items() if k not in ("allOf", "anyOf", "oneOf", *_DEFINITIONS)}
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


def _narrowed(node: Schema) -> Schema:
    """Closes an object that lists its properties, and spells out a short set of unique items."""
    if node.get("properties") and not node.keys() & {"patternProperties", "$ref", *_LISTS}:
        unlisted: Schema = {
            name: {} for name in node.get("required", []) if name not in node["properties"]
        }
        return (
            {"additionalProperties": False} | node | {"properties": node["properties"] | unlisted}
        )
    items = node.get("items")
    if node.get("uniqueItems") and isinstance(items, dict) and (values := choices(items)):
        most = min(len(values), node.get("maxItems", len(values)))
        if len(values) > _MOST_PERMUTED:
            return node | {"maxItems": most}
        sizes = range(node.get("minItems", 0), most + 1)
        return {"enum": [list(row) for n in sizes for row in itertools.permutations(values, n)]}
    return node
