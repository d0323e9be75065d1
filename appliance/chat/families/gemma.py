"""Gemma 4: <|tool_call>call:NAME{key:<|"|>text<|"|>,other:1}<tool_call|>"""

import re
from typing import Any

from appliance.chat.families.arguments import members_rule
from appliance.chat.families.family import Family, Parsed, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, either, literal, repeated, text_for
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema, options
from appliance.core.request import ToolCall

_OPEN, _CLOSE, _QUOTE = "<|tool_call>", "<tool_call|>", '<|"|>'


class Gemma(Family):
    name = "gemma"
    opener = re.escape(_OPEN)
    trigger = _OPEN
    marks = (_OPEN, _CLOSE, _QUOTE)
    ends = ("<|tool_response>",)

    def recognises(self, template: str) -> bool:
        return _OPEN in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        return f"{literal(f'call:{name}')} {_Values(rules, parameters).rule(parameters)}"

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return repeated(f"{call} {rules.mark(_CLOSE)}", rules.mark(_OPEN), 1, most)

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text, _QUOTE)
        while scanner.seek(self.opener):
            yield scanner.expect("call:([^{]+)")[1].strip(), scanner.value()

    def write(self, calls: list[ToolCall]) -> str:
        return "".join(f"{_OPEN}call:{c.name}{_serialized(c.arguments)}{_CLOSE}" for c in calls)


def _serialized(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_serialized(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_serialized, value))}]"
    return f"{_QUOTE}{value}{_QUOTE}" if isinstance(value, str) else to_json(value)


class _Values:
    """The grammar of values in Gemma's spelling, which has keys bare and in alphabetical order."""

    def __init__(self, rules: Rules, root: Schema) -> None:
        self._rules = rules
        self._root = root

    def rule(self, schema: Any) -> str:
        key = to_json([schema, self._root if "$ref" in to_json(schema) else None])
        return self._rules.recursive(
            key, lambda: either(map(self._option, options(schema, self._root)))
        )

    def _option(self, option: Schema) -> str:
        rules = self._rules
        if "enum" in option:
            quote = f" {rules.mark(_QUOTE)} "  # The only markup: the caller's strings are text.
            spellings = (_serialized(value).split(_QUOTE) for value in option["enum"])
            return either(quote.join(map(literal, parts)) for parts in spellings)
        match option["type"]:
            case ["string"]:
                return f"{rules.mark(_QUOTE)} {rules.through(_QUOTE, text_for(option))}"
            case ["array"]:
                item = self.rule(option.get("items", {}))
                items = repeated(item, '","', option.get("minItems", 0), option.get("maxItems"))
                return f'"[" {items} "]"'
            case ["object"]:
                return f'"{{" {self._members(option)} "}}"'
        return rules.json(option)

    def _members(self, shape: Schema) -> str:
        others = shape.get("additionalProperties", {})
        if not shape.get("properties") and others is not False:
            return repeated(rf"/[\w-]+:/ {self.rule(others)}", '","', 0, None)

        def member(key: str, schema: Any) -> str:
            return f"{literal(f'{key}:')} {self.rule(schema)}"

        listed = sorted(shape.get("properties", {}).items(), key=lambda item: item[0].lower())
        return members_rule(self._rules, shape | {"properties": dict(listed)}, member, '","')
