"""Tools and earlier calls, in OpenAI's shape, which Ollama's follows. Any field may be null."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from appliance.api.bodies import convert, decode_json
from appliance.api.content import required
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.json_depth import ARGUMENT_DEPTH, is_deeper_than
from appliance.core.request import Chat, NamedTool, Tool, ToolCall

ToolMode = Literal["none", "auto", "required"]
# Bounded, because it is repeated in the name of each of its tools.
_Namespace = Annotated[str, Meta(max_length=256)]


class FunctionDefinition(Struct):
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def tool(self, field: str) -> Tool:
        return tool_of(self.name, self.description, self.parameters, field)


class WireTool(FunctionDefinition):
    """A tool or a choice of one. Chats nest the function; Responses do not."""

    type: str | None = None
    function: FunctionDefinition | None = None
    custom: FunctionDefinition | None = None
    # Those of a namespace.
    tools: "list[WireTool] | None" = None

    @property
    def is_function(self) -> bool:
        """Ollama reads no type, so its clients may send any beside the function."""
        return self.type in (None, "", "function") or self.function is not None

    @property
    def label(self) -> str:
        return (self.custom or self).name or self.type or ""

    def tool(self, field: str) -> Tool:
        return self.function.tool(f"{field}.function") if self.function else super().tool(field)


ToolChoice = ToolMode | Literal[""] | WireTool


class Offer(NamedTuple):
    tool: WireTool
    field: str
    namespace: str | None = None


class CalledFunction(Struct):
    name: str
    arguments: Any = None
    input: Any = None  # A free-form tool's, in place of `arguments`.

    def call(self, call_id: str | None) -> ToolCall:
        arguments = arguments_of(self.arguments) if self.input is None else {"input": self.input}
        return ToolCall(call_id or "", self.name, arguments)


class WireCall(Struct):
    function: CalledFunction | None = None
    custom: CalledFunction | None = None
    id: str | None = None

    def call(self, field: str) -> ToolCall:
        return required(self.function or self.custom, f"{field}.function").call(self.id)


def tool_of(
    name: str | None, description: str | None, parameters: dict[str, Any] | None, field: str
) -> Tool:
    if not name or name.isspace():
        raise InvalidRequestError(f"`{field}.name` is required.", param=f"{field}.name")
    return Tool(name, description or "", parameters or {"type": "object", "properties": {}})


def offers_in(wires: list[WireTool], field: str, namespace: str | None = None) -> Iterator[Offer]:
    for index, wire in enumerate(wires):
        place = f"{field}[{index}]"
        if wire.type == "namespace":
            name = convert(wire.name, _Namespace, f"{place}.name")
            yield from offers_in(wire.tools or [], f"{place}.tools", name)
        else:
            yield Offer(wire, place, namespace)


def full_name(name: str, namespace: str | None) -> str:
    """Templates know no namespaces. `functions` is the one that all other tools are in."""
    return name if namespace in (None, "", "functions") else f"{namespace}__{name}"


def with_tools(chat: Chat, offers: Iterable[Offer], choice: ToolChoice) -> Chat:
    tools, skipped = [], []
    full_names: dict[str, str] = {}
    for wire, field, namespace in offers:
        if wire.is_function:
            tool = wire.tool(field)
            tools.append(msgspec.structs.replace(tool, name=full_name(tool.name, namespace)))
            if not namespace or tool.name not in full_names:
                full_names[tool.name] = tools[-1].name
        else:
            skipped.append(wire.label)
    chosen = _named(choice, full_names) if isinstance(choice, WireTool) else choice or "auto"
    return msgspec.structs.replace(chat, tools=tools, tool_choice=chosen, skipped_tools=skipped)


def _named(choice: WireTool, full_names: dict[str, str]) -> NamedTool:
    if not choice.is_function:
        raise UnsupportedError(
            f"`tool_choice.type` is {str(choice.type)[:40]!r}, and Rockling has no built-in or "
            "free-form tools. Turn that off in the app, or choose a tool of type `function`.",
            param="tool_choice.type",
        )
    name = choice.tool("tool_choice").name
    return NamedTool(full_names.get(name, name))


def calls_of(wires: list[WireCall] | None, field: str) -> list[ToolCall]:
    return [wire.call(f"{field}[{index}]") for index, wire in enumerate(wires or [])]


def arguments_of(wire: object) -> dict[str, Any]:
    """The arguments of an earlier call, as an object or as JSON inside a string.

    Any that were cut off or garbled count as none. An agent sends them again with every turn, so
    a refusal would end its conversation for good.
    """
    if isinstance(wire, str) and not is_deeper_than(text := wire.encode(), ARGUMENT_DEPTH):
        with suppress(msgspec.DecodeError, RecursionError):
            wire = decode_json(text)
    return wire if isinstance(wire, dict) else {}


def arguments_text(call: ToolCall) -> str:
    return msgspec.json.encode(call.arguments).decode()
