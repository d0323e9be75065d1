"""Granite 3 and Phi-4-mini: <|tool_call|>[{"name": ..., "arguments": {...}}, ...]"""

import re
from typing import Any

from appliance.chat.families.arguments import named_call_rule
from appliance.chat.families.family import Family, Parsed, json_call, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, literal, repeated
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall

_OPEN, _CLOSE = "<|tool_call|>", "<|/tool_call|>"
_TOOLS, _TOOLS_END = "<|tool|>", "<|/tool|>"


class CallList(Family):
    """The trigger, and then all calls in one JSON list."""

    closing = ""

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        return f'{named_call_rule(rules, name, parameters)} "}}"'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return f'" "? "[" {repeated(call, literal(", "), 1, most)} "]" {rules.mark(self.closing)}'

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while scanner.seek(self.opener):
            while scanner.take(r"[\[,]|(?=\{)"):  # A single call may come without a list.
                yield json_call(scanner.value())

    def write(self, calls: list[ToolCall]) -> str:
        listed = to_json([{"name": call.name, "arguments": call.arguments} for call in calls])
        return f"{self.trigger}{listed}{self.closing}"


class Granite3(CallList):
    name = "granite3"
    opener = rf"{re.escape(_OPEN)}|<tool_call>"  # The small ones sometimes spell it so.
    trigger = _OPEN
    marks = (_OPEN,)

    def recognises(self, template: str) -> bool:
        return _OPEN in template and "<|start_of_role|>" in template


class Phi4Mini(CallList):
    name = "phi4-mini"
    opener = re.escape(_OPEN)
    trigger, closing = _OPEN, _CLOSE
    marks = (_OPEN, _CLOSE)

    def recognises(self, template: str) -> bool:
        return _TOOLS in template and _TOOLS_END in template

    def listing(self, definitions: list[dict[str, Any]]) -> str:
        return f"{_TOOLS}{to_json(definitions)}{_TOOLS_END}"
