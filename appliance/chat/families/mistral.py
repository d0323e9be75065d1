"""Mistral: [TOOL_CALLS] and a JSON list up to Nemo, and [TOOL_CALLS]name[ARGS]{...} since."""

import re

from appliance.chat.families.arguments import json_rule, named_call_rule
from appliance.chat.families.call_list import CallList
from appliance.chat.families.family import Family, Parsed, to_json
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
        arguments = json_rule(rules, parameters)
        return f"{literal(name)} {made_up_id} {rules.mark(_ARGUMENTS)} {arguments}"

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return repeated(call, rules.mark(_CALLS), 1, most)

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while scanner.seek(self.opener):
            name = scanner.expect(r"([^[]+)(\[CALL_ID\]\w*)?\[ARGS\]")[1]
            yield name.strip(), scanner.value()

    def write(self, calls: list[ToolCall]) -> str:
        return "".join(f"{_CALLS}{c.name}{_ARGUMENTS}{to_json(c.arguments)}" for c in calls)


class MistralList(CallList):
    name = "mistral-list"
    opener = re.escape(_CALLS)
    trigger = _CALLS
    marks = (_CALLS,)

    def recognises(self, template: str) -> bool:
        return _CALLS in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        made_up_id = rf'(", \"id\": \"" {_MADE_UP_ID} "\"")?'
        return f'{named_call_rule(rules, name, parameters)} {made_up_id} "}}"'
