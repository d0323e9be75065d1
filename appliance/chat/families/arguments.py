"""The grammar of a call's arguments.

llguidance holds an object to its schema's order. A model that began with a later argument could
then not go back for an earlier one, and `{"domain": ["light"]}` would lose its area.
"""

import json
from collections.abc import Callable
from typing import Any

from appliance.chat.lark import Member, Rules, either, literal, repeated
from appliance.chat.schemas import IF_FIRST, Schema, options, standalone

# What only llguidance's own objects and lists can be held to.
_INTRICATE = {"enum", "patternProperties", "minProperties", "maxProperties", "prefixItems"}
_KEY = r'/"[^"\\\x00-\x1f]*"/'


def members_rule(
    rules: Rules, shape: Schema, member: Callable[[str, Any], str], separator: str, others: str = ""
) -> str:
    """An object's listed properties, each as `member` spells it, and any number of `others`."""
    required, members = shape.get("required", []), []
    for name, schema in shape.get("properties", {}).items():
        if schema is not False:
            first = schema.get(IF_FIRST, schema) if isinstance(schema, dict) else schema
            members.append(Member(member(name, first), member(name, schema), name in required))
    return rules.members(members, separator, others)


def json_rule(rules: Rules, parameters: Schema) -> str:
    return _JsonValues(rules, parameters).rule(parameters)


def named_call_rule(rules: Rules, name: str, parameters: Schema) -> str:
    """{"name": NAME, "arguments": {...}, without the closing brace."""
    head = f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": '
    return f"{literal(head)} {json_rule(rules, parameters)}"


class _JsonValues:
    def __init__(self, rules: Rules, root: Schema) -> None:
        self._rules = rules
        self._root = root

    def rule(self, schema: Any) -> str:
        text = json.dumps(schema)
        if '"$ref"' not in text and '"properties"' not in text:
            return self._rules.json({} if schema is True else schema)
        key = json.dumps([text, self._root if '"$ref"' in text else None])
        return self._rules.recursive(
            key, lambda: either(map(self._option, options(schema, self._root)))
        )

    def _option(self, option: Schema) -> str:
        listed, items = option.get("properties", {}), option.get("items")
        kind = None if option.keys() & _INTRICATE else option["type"][0]
        if kind == "object" and listed and listed.keys() >= {*option.get("required", [])}:
            members = members_rule(self._rules, option, self._member, '", "', self._others(option))
            return f'"{{" {members} "}}"'
        if kind == "array" and items:
            counts = option.get("minItems", 0), option.get("maxItems")
            return f'"[" {repeated(self.rule(items), literal(", "), *counts)} "]"'
        return self._rules.json(standalone(option, self._root))

    def _member(self, name: str, schema: Any) -> str:
        return f'{_key(name)} ": " {self.rule(schema)}'

    def _others(self, shape: Schema) -> str:
        if (others := shape.get("additionalProperties", {})) is False:
            return ""
        unlisted = self._rules.terminal(f"{_KEY} & ~{either(map(_key, shape['properties']))}")
        return f'{unlisted} ": " {self.rule(others)}'


def _key(name: str) -> str:
    return literal(json.dumps(name, ensure_ascii=False))
