"""What there is to know about one way of writing tool calls."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from appliance.chat.families.scanner import MalformedError, Scanner
from appliance.chat.lark import Rules, lacking
from appliance.chat.reply_format import Signatures
from appliance.chat.schemas import Schema, options
from appliance.core.request import Message, Tool, ToolCall

Parsed = Iterator[tuple[str, Any]]


class Family(ABC):
    name: str
    # A regular expression for the start of the calls. The answer's text ends there.
    opener: str
    # The same as fixed text, if there is one that prose does not contain.
    trigger: str | None = None
    # The parts of the markup that may be control tokens. The first opens a call.
    marks: tuple[str, ...] = ()
    # With these the model hands over to the tool.
    ends: tuple[str, ...] = ()
    parallel = True

    @abstractmethod
    def recognises(self, template: str) -> bool: ...

    @abstractmethod
    def call_rule(self, rules: Rules, name: str, parameters: Schema) -> str:
        """The grammar of one call to this tool."""

    @abstractmethod
    def calls_rule(self, rules: Rules, call: str, most: int) -> str:
        """The grammar of all that follows the trigger, given that of a single call."""

    def opening_rule(self, rules: Rules) -> str:
        """The grammar of the calls' start, to the end of the trigger."""
        return rules.mark(self.trigger or "")

    def prose_rule(self, rules: Rules) -> str:
        """The grammar of an answer that has no call."""
        return rules.terminal(lacking(self.trigger or ""))

    @abstractmethod
    def parse(self, text: str, tools: Signatures) -> Parsed:
        """Names and arguments, from the opener on. Raises `ValueError` where the form breaks."""

    # The rest stands in for a template that leaves out tools, calls or results.

    @abstractmethod
    def write(self, calls: list[ToolCall]) -> str: ...

    def describe(self, definitions: list[dict[str, Any]]) -> str:
        example = self.write([ToolCall("", "tool_name", {"parameter": "value"})])
        return (
            f"You can use these tools:\n{self.listing(definitions)}\n\n"
            f"To use a tool, reply in exactly this form, and wait for the result:\n{example}\n"
            "When you need no tool, answer in plain words."
        )

    def listing(self, definitions: list[dict[str, Any]]) -> str:
        return "\n".join(map(to_json, definitions))

    def result_text(self, result: Message) -> str:
        return f"Result of {result.tool_name or 'a tool call'}:\n{result.content}"

    def amend(self, prompt: str) -> str:
        """Put right what the template has made of such text."""
        return prompt


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def definition(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def json_call(value: object) -> tuple[str, Any]:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise MalformedError
    arguments = value.get("arguments", value.get("parameters")) or {}
    return value["name"], Scanner(arguments).value() if isinstance(arguments, str) else arguments


def shapes(parameters: Schema) -> list[Schema]:
    return [shape for shape in options(parameters, parameters) if shape["type"] == ["object"]]
