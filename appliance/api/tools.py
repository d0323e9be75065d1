"""Tools and earlier calls, in OpenAI's shape, which Ollama's follows. Any field may be null."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from appliance.api.content import required
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.json_depth import ARGUMENT_DEPTH, is_deeper_than
from appliance.core.request import Chat, NamedTool, Tool, ToolCall

ToolMode = Literal["none", "auto", "required"]
Arguments = str | dict[str, Any] | None


class FunctionDefinition(Struct):
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class WireTool(FunctionDefinition):
    """A tool or a choice of one. Chats nest the function; Responses do not."""

    type: str | None = None
    function: FunctionDefinition | None = None

    def tool(self, field: str) -> Tool:
        if self.type and self.type != "function":
            raise UnsupportedError(
                f"`{field}.type` is {self.type[:40]!r}, and Rockling has no built-in or custom "
                "tools. Turn that off in the app, or send a tool of type `function`.",
                param=f"{field}.type",
            )
        function, field = (self.function, f"{field}.function") if self.function else (self, field)
        name = required(function.name, f"{field}.name")
        return tool_of(name, function.description, function.parameters)


class CalledFunction(Struct):
    name: str
    arguments: Arguments = None


class WireCall(Struct):
    function: CalledFunction
    id: str | None = None

    def call(self, field: str) -> ToolCall:
        arguments = arguments_of(self.function.arguments, f"{field}.function.arguments")
        return ToolCall(self.id or "", self.function.name, arguments)


def tool_of(name: str, description: str | None, parameters: dict[str, Any] | None) -> Tool:
    if not 0 < len(name) <= 128 or not name.isprintable() or re.search(r"""[\s"'<>\\]""", name):
        raise InvalidRequestError(
            f"{name[:128]!r} cannot name a tool. Use letters, digits, dots, hyphens and "
            "underscores.",
            param="tools",
        )
    return Tool(name, description or "", parameters or {"type": "object", "properties": {}})


def with_tools(chat: Chat, wires: list[WireTool], choice: ToolMode | WireTool) -> Chat:
    tools = [wire.tool(f"tools[{index}]") for index, wire in enumerate(wires)]
    chosen = NamedTool(choice.tool("tool_choice").name) if isinstance(choice, WireTool) else choice
    return msgspec.structs.replace(chat, tools=tools, tool_choice=chosen)


def calls_of(wires: list[WireCall] | None, field: str) -> list[ToolCall]:
    return [wire.call(f"{field}[{index}]") for index, wire in enumerate(wires or [])]


def arguments_of(wire: Arguments, field: str) -> dict[str, Any]:
    """The arguments of an earlier call, as an object or as JSON inside a string."""
    if not isinstance(wire, str):
        return wire or {}
    text = wire.strip().encode() or b"{}"
    try:
        if not is_deeper_than(text, ARGUMENT_DEPTH):
            return msgspec.json.decode(text, type=dict[str, Any] | None) or {}
    except (msgspec.DecodeError, RecursionError):
        pass
    raise InvalidRequestError(
        f"`{field}` has to hold a JSON object, at most {ARGUMENT_DEPTH} deep. "
        "Send the call back as it came.",
        param=field,
    )


def arguments_text(call: ToolCall) -> str:
    return msgspec.json.encode(call.arguments).decode()
