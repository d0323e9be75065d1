"""Hermes, Qwen 2.5 and 3, Granite 4: <tool_call>{"name": ..., "arguments": {...}}</tool_call>"""

import re

from appliance.chat.families.family import Family, Parsed, json_call, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, literal, repeated
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import Message, ToolCall

OPEN, CLOSE = "<tool_call>", "</tool_call>"


class Hermes(Family):
    name = "hermes"
    opener = trigger = OPEN
    marks = (OPEN, CLOSE)

    def recognises(self, template: str) -> bool:
        return OPEN in template and bool(re.search(r'"arguments\\?":', template))

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        head = literal(f'{{"name": {to_json(name)}, "arguments": ')
        return f'{head} {rules.json(parameters)} "}}"'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        body = rules.rule(rf'"\n" {call} "\n" {rules.mark(CLOSE)}')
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
