"""For a model that was taught no form: {"tool_call": NAME, "arguments": {...}}, one a line.

Small models write JSON more readily than tags, and no ordinary answer has this key.
"""

from appliance.chat.families.arguments import json_rule
from appliance.chat.families.family import Family, Parsed, json_call, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, literal, repeated
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall

_KEY = '"tool_call"'


class Generic(Family):
    name = "generic"
    opener = rf"(```(json)?\s*)?(\[\s*)?(\{{\s*)?{_KEY}"
    trigger = _KEY

    def recognises(self, template: str) -> bool:
        return True

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        head = literal(f'{to_json(name)}, "arguments": ')
        return f'": " {head} {json_rule(rules, parameters)} "}}"'

    def opening_rule(self, rules: Rules) -> str:
        return f'"{{" {literal(_KEY)}'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return repeated(call, rf'"\n" {self.opening_rule(rules)}', 1, most)

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while scanner.seek(rf"{_KEY}\s*:"):
            name = scanner.value()
            scanner.take(",")
            yield json_call(scanner.pairs(":", "}") | {"name": name})

    def write(self, calls: list[ToolCall]) -> str:
        return "\n".join(to_json({"tool_call": c.name, "arguments": c.arguments}) for c in calls)
