"""Qwen 3 Coder and 3.5: <tool_call><function=NAME><parameter=KEY>value</parameter>..."""

from contextlib import suppress
from typing import Any

from appliance.chat.families.arguments import members_rule
from appliance.chat.families.family import Parsed, shapes, to_json
from appliance.chat.families.hermes import CLOSE, OPEN, Hermes
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, either, literal, text_for
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import TYPES, Schema, options, standalone, type_of
from appliance.core.request import ToolCall

_END = "\n</parameter>"


class QwenXml(Hermes):
    name = "qwen-xml"
    opener = f"{OPEN}|<function="  # These models sometimes leave out the outer tag.

    def recognises(self, template: str) -> bool:
        return all(mark in template for mark in (OPEN, "<function=", "<parameter="))

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        def member(key: str, schema: Any) -> str:
            value = _value_rule(rules, schema, parameters)
            return literal(f"<parameter={key}>\n") + rf' {value} "\n"'

        members = either(members_rule(rules, shape, member, "") for shape in shapes(parameters))
        return literal(f"<function={name}>\n") + f' {members} "</function>"'

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while function := scanner.seek("<function=([^>\n]+)>"):
            types, arguments = tools.get(function[1], {}), {}
            while found := scanner.take(
                r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(<parameter=|</function>))"
            ):
                arguments[found[1]] = _typed(found[2], types.get(found[1], list(TYPES)))
            scanner.expect("</function>")
            yield function[1], arguments

    def write(self, calls: list[ToolCall]) -> str:
        lines = []
        for call in calls:
            lines += [OPEN, f"<function={call.name}>"]
            for key, value in call.arguments.items():
                lines += [f"<parameter={key}>", _serialized(value) + _END]
            lines += ["</function>", CLOSE]
        return "\n".join(lines)


def _serialized(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _value_rule(rules: Rules, schema: Any, root: Schema) -> str:
    """A value with its end tag. Strings have no quotes, so free text covers every other type."""
    alternatives = []
    for option in options(schema, root):
        if "enum" in option:
            alternatives += [literal(_serialized(value)) for value in option["enum"]]
        elif option["type"] == ["string"]:
            return rules.through(_END, text_for(option))
        elif option["type"] == ["boolean"]:
            alternatives.append("/[Tt]rue|[Ff]alse/")
        else:
            alternatives.append(rules.json(standalone(option, root)))
    return f"{either(alternatives)} {literal(_END)}"


def _typed(text: str, types: list[str]) -> Any:
    """Only the schema tells whether 42 is a number or a string."""
    with suppress(ValueError):
        scanner = Scanner(text)
        value = scanner.value()
        kind = type_of(value)
        fits = kind in types or (kind == "integer" and "number" in types)
        if scanner.exhausted and kind != "string" and (fits or "string" not in types):
            return value
    return text
