"""Llama 3.1 to 3.3: {"name": ..., "parameters": {...}} as the whole reply, one call a turn."""

from appliance.chat.families.arguments import json_rule
from appliance.chat.families.family import Family, Parsed, json_call, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, lacking, literal
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall

_TAG = "<|python_tag|>"


class Llama3(Family):
    name = "llama3"
    opener = (
        r'<\|python_tag\|>|\{\s*("type":\s*"function",\s*)?'
        r'"name":\s*"[^"\n]{1,200}",\s*"(parameters|arguments)"'
    )
    marks = (_TAG,)
    ends = ("<|eom_id|>",)
    parallel = False

    def recognises(self, template: str) -> bool:
        return "<|start_header_id|>" in template and '"parameters": ' in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        # In JSON's own pieces, so that an answer in JSON may start the same way.
        head = ("{", '"name"', ": ", to_json(name), ", ", '"parameters"', ": ")
        return f'{" ".join(map(literal, head))} {json_rule(rules, parameters)} "}}"'

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return f"({rules.mark(_TAG)})? {call}"

    def prose_rule(self, rules: Rules) -> str:
        """It may be JSON, but not start like a call. The brace is a piece of its own here too."""
        no_call = lacking('", "parameters"')
        words = rules.terminal(rf"{no_call} & ~/\s*\{{(?s:.*)/")
        members = rules.terminal(rf'{no_call} & ~/\s*"(name|type)"(?s:.*)/')
        return f'({words} | "{{" {members})'

    def parse(self, text: str, tools: Signatures) -> Parsed:
        yield json_call(Scanner(text.removeprefix(_TAG)).value())

    def write(self, calls: list[ToolCall]) -> str:
        return "\n".join(to_json({"name": c.name, "parameters": c.arguments}) for c in calls)
