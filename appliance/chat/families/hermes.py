"""Hermes, Qwen 2.5 and 3, Granite 4, SmolLM3: <tool_call>{"name": ..., "arguments": {...}}"""

import re

from appliance.chat.families.arguments import named_call_rule
from appliance.chat.families.family import Family, Parsed, json_call, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, repeated
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import Message, ToolCall

OPEN, CLOSE = "<tool_call>", "</tool_call>"


class Hermes(Family):
    name = "hermes"
    opener = trigger = OPEN
    marks = (OPEN, CLOSE)
    # The grammar of what stands between a tag and the call.
    gap = r'"\n"'

    def recognises(self, template: str) -> bool:
        return OPEN in template and bool(re.search(r'"arguments\\?":', template))

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        return f'{named_call_rule(rules, name, parameters)} "}}"'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        body = rules.rule(f"{self.gap} {call} {self.gap} {rules.mark(CLOSE)}")
        return repeated(body, rf'"\n" {rules.mark(OPEN)}', 1, most)

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        while scanner.seek(OPEN):
            yield json_call(scanner.value())

    def write(self, calls: list[ToolCall]) -> str:
        bodies = (to_json({"name": call.name, "arguments": call.arguments}) for call in calls)
        return "\n".join(f"{OPEN}\n{body}\n{CLOSE}" for body in bodies)

    def result_text(self, result: Message) -> str:
        return f"<tool_response>\n{result.content}\n</tool_response>"


class SmolLm3(Hermes):
    """It often leaves out the line breaks, and some of its templates say nothing of tools."""

    name = "smollm3"
    gap = r'"\n"?'

    def recognises(self, template: str) -> bool:
        return "SmolLM" in template and "/no_think" in template
