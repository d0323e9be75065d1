"""gpt-oss: <|channel|>commentary to=functions.NAME <|constrain|>json<|message|>{...}"""

from appliance.chat.families.arguments import json_rule
from appliance.chat.families.family import Family, Parsed, to_json
from appliance.chat.families.scanner import Scanner
from appliance.chat.lark import ANY_TEXT, Rules, literal
from appliance.chat.reply_format import CHANNELS, Signatures
from appliance.chat.schemas import Schema
from appliance.core.request import ToolCall

_CHANNEL, _JSON, _MESSAGE = "<|channel|>", "<|constrain|>json", "<|message|>"
_TO = " to=functions."


class Harmony(Family):
    """The tool is named after the channel or before it."""

    name = "harmony"
    opener = r"<\|channel\|>\w+ to=|to=functions\."
    ends = ("<|call|>",)
    parallel = False

    def recognises(self, template: str) -> bool:
        return CHANNELS.opening in template

    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        channel, tool = rules.mark(f"{_CHANNEL}commentary"), literal(f"{_TO}{name}")
        kind = f'(" "? {rules.mark(_JSON)} | " json")?'
        arguments = f"{rules.mark(_MESSAGE)} {json_rule(rules, parameters)}"
        return f"({channel} {tool} | {tool} {channel}) {kind} {arguments}"

    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        return call

    def prose_rule(self, rules: Rules) -> str:
        return rules.terminal(ANY_TEXT)

    def parse(self, text: str, tools: Signatures) -> Parsed:
        scanner = Scanner(text)
        header = scanner.expect(r"[^=]*=(?:functions\.)?([^<{]+?)(?: json)?\s*(?:<[^{]*)?(?=\{)")
        yield header[1], scanner.value()

    def write(self, calls: list[ToolCall]) -> str:
        return "".join(
            f"{_CHANNEL}commentary{_TO}{call.name} {_JSON}{_MESSAGE}{to_json(call.arguments)}"
            for call in calls
        )
