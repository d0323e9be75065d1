"""Mistral: [TOOL_CALLS] and a JSON list up to Nemo, and [TOOL_CALLS]name[ARGS]{...} since."""

import re

from appliance.chat.families.family import Family, Parsed, json_call, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, literal, repeated
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall

_CALLS, _ID, _ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
# The model makes up an id. It may, but the caller gets one that is sure to be new.
_MADE_UP_ID = "/[a-zA-Z0-9]{9}/"


class Mistral(Family):
    name = "mistral"
    opener = re.escape(_CALLS)
    trigger = _CALLS
    marks = (_CALLS, _ID, _ARGUMENTS)

    def recognises(self, template: str) -> bool:
        return _CALLS in template and _ARGUMENTS in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        made_up_id = f"({rules.mark(_ID)} {_MADE_UP_ID})?"
        return f"{literal(name)} {made_up_id} {rules.mark(_ARGUMENTS)} {rules.json(parameters)}"

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return repeated(call, rules.mark(_CALLS), 1, most)

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while scanner.seek(self.opener):
            name = scanner.expect(r"([^[]+)(\[CALL_ID\]\w*)?\[ARGS\]")[1]
            yield name.strip(), scanner.value()

    def write(self, calls: list[ToolCall]) -> str:
        return "".join(f"{_CALLS}{c.name}{_ARGUMENTS}{to_json(c.arguments)}" for c in calls)


class MistralList(Mistral):
    name = "mistral-list"

    def recognises(self, template: str) -> bool:
        return _CALLS in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        head = literal(f'{{"name": {to_json(name)}, "arguments": ')
        return rf'{head} {rules.json(parameters)} (", \"id\": \"" {_MADE_UP_ID} "\"")? "}}"'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return f'" "? "[" {repeated(call, literal(", "), 1, most)} "]"'

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text.removeprefix(_CALLS))
        while scanner.take(r"\[|,"):
            yield json_call(scanner.value())

    def write(self, calls: list[ToolCall]) -> str:
        return _CALLS + to_json([{"name": c.name, "arguments": c.arguments} for c in calls])
