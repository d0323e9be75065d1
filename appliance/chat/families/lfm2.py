"""LFM2 and LFM2.5: <|tool_call_start|>[name(key="value"), other()]<|tool_call_end|>"""

import re

from appliance.chat.families.family import Family, Parsed
from appliance.chat.families.keywords import keywords_rule, write_keywords
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, literal, repeated
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall

_OPEN, _CLOSE = "<|tool_call_start|>", "<|tool_call_end|>"


class Lfm2(Family):
    name = "lfm2"
    opener = re.escape(_OPEN)
    trigger = _OPEN
    marks = (_OPEN, _CLOSE)

    def recognises(self, template: str) -> bool:
        return _OPEN in template or "List of tools: " in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        return f'{literal(f"{name}(")} {keywords_rule(rules, parameters)} ")"'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return f'"[" {repeated(call, literal(", "), 1, most)} "]" {rules.mark(_CLOSE)}'

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while scanner.seek(self.opener):
            while found := scanner.take(r"[\[,]?\s*([^(\],]+)\("):
                yield found[1], scanner.pairs("=", ")")

    def write(self, calls: list[ToolCall]) -> str:
        listed = ", ".join(f"{call.name}({write_keywords(call.arguments)})" for call in calls)
        return f"{_OPEN}[{listed}]{_CLOSE}"
