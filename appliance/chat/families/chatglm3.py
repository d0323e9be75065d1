"""ChatGLM3: the tool's name on the turn's first line, then tool_call(key='value') in a fence."""

import json
import re
from typing import Any

from appliance.chat.families.family import Family, Parsed
from appliance.chat.families.keywords import keywords_rule, write_keywords
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import Rules, lacking, literal
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import Message, ToolCall

_TURN, _RESULT = "<|assistant|>", "<|observation|>"
_HEAD = r"([\w.-]*\w)\n\s*```python\s*tool_call\("
_FENCE, _END = "```python\ntool_call(", ")\n```"


class ChatGlm3(Family):
    name = "chatglm3"
    opener = rf"(<\|assistant\|>|(?m:^)){_HEAD}"
    marks = (_TURN,)
    ends = (_RESULT, "<|user|>")
    parallel = False

    def recognises(self, template: str) -> bool:
        return "[gMASK]sop" in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        head = literal(f"{name}\n") + f' " "? {literal(_FENCE)}'
        return f"{head} {keywords_rule(rules, parameters)} {literal(_END)}"

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return call

    def prose_rule(self, rules: Rules) -> str:
        """An answer leaves the first line empty."""
        return rules.terminal(rf"/\s(?s:.*)/ & {lacking(_FENCE)}")

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text.removeprefix(_TURN))
        yield scanner.expect(_HEAD)[1], scanner.pairs("=", ")")

    def write(self, calls: list[ToolCall]) -> str:
        return "\n".join(f"{c.name}\n{_FENCE}{write_keywords(c.arguments)}{_END}" for c in calls)

    def describe(self, definitions: list[dict[str, Any]]) -> str:
        """In the words that the model was trained on."""
        return (
            "Answer the following questions as best as you can. "
            "You have access to the following tools:\n"
        ) + json.dumps(definitions, indent=4, ensure_ascii=False)

    def result_text(self, result: Message) -> str:
        return f"{_RESULT}\n{result.content}"

    def amend(self, prompt: str) -> str:
        """The template knows neither a turn's first line nor the role for results."""
        prompt = re.sub(rf"(?<=<\|assistant\|>)\s+(?={_HEAD})", "", prompt)
        return re.sub(r"<\|user\|>\s+(?=<\|observation\|>)", "", prompt)
