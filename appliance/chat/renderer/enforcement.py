"""What a grammar enforces of a schema."""

import itertools
from collections.abc import Iterator

from appliance.chat.schemas import (
    DEFINITIONS,
    LISTS,
    Schema,
    choices,
    everywhere,
    only,
    own_options,
    without_patterns,
)

_SHAPE = {"type", "properties", "required", "items", "additionalProperties", "enum", "const"}
_SHAPE |= {"anyOf", "$ref", *DEFINITIONS}
# Every order of more items than this would make a large grammar.
_MOST_PERMUTED = 4
# For a list of strings that names no limit, where a small model repeats itself without end.
_MOST_WORDS = 64


def ever_looser(schema: Schema) -> Iterator[Schema]:
    """What to enforce of a tidy schema, from all of it down to its outermost type."""
    yield _enforceable(schema)
    yield _enforceable(without_patterns(schema))
    yield _enforceable(only(schema, lambda key: key in _SHAPE | LISTS))
    names = [*schema.get("properties", {}), *schema.get("required", [])]
    outline = {key: schema[key] for key in ("type", "required") if key in schema}
    yield _narrowed(outline | {"properties": {name: {} for name in names}})


def _enforceable(root: Schema) -> Schema:
    """Branches are joined with their parent first, or closing one would shut out the other."""

    def settle(node: Schema) -> Schema:
        if not node.keys() & {"allOf", "anyOf", "oneOf"}:
            return _narrowed(node)
        definitions = {key: node[key] for key in DEFINITIONS if key in node}
        return {"anyOf": own_options(node, root)} | definitions

    return everywhere(settle, root)


def _narrowed(node: Schema) -> Schema:
    if node.get("properties") and not node.keys() & {"patternProperties", "$ref", *LISTS}:
        return _closed(node)
    if isinstance(items := node.get("items"), dict) and "prefixItems" not in node:
        return _bounded(node, items)
    return node


def _closed(node: Schema) -> Schema:
    """An object that lists its properties has no others, unless it says so."""
    listed = node["properties"]
    unlisted: Schema = {name: {} for name in node.get("required", []) if name not in listed}
    return {"additionalProperties": False} | node | {"properties": listed | unlisted}


def _bounded(node: Schema, items: Schema) -> Schema:
    least, values = node.get("minItems", 0), choices(items)
    if values and node.get("uniqueItems"):
        most = min(len(values), node.get("maxItems", len(values)))
        if len(values) > _MOST_PERMUTED:
            return node | {"maxItems": most}
        sizes = range(least, most + 1)
        return {"enum": [list(row) for n in sizes for row in itertools.permutations(values, n)]}
    if values or items.get("type") == ["string"]:
        return {"maxItems": max(least, _MOST_WORDS)} | node
    return node
