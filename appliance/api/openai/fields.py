"""Request fields that several of OpenAI's routes share. Any of them may be null."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from appliance.api import options
from appliance.api.bodies import is_deeper_than
from appliance.api.content import message_of, required
from appliance.errors import InvalidRequestError, UnsupportedError
from appliance.request import Image, Message, NamedTool, Role, Tool

TokenLimit = Annotated[int, Meta(ge=-1, le=2**63 - 1)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ToolMode = Literal["none", "auto", "required"]
Arguments = str | dict[str, Any] | None

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}
_ARGUMENT_DEPTH = 64


class ImageUrl(Struct):
    url: str


class Part(Struct):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageUrl | None = None


Content = str | list[Part] | None


class Function(Struct):
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class WireTool(Function):
    """A tool or a choice of one. Chat completions nest the function; Responses do not."""

    type: str | None = None
    function: Function | None = None

    def tool(self, field: str) -> Tool:
        if self.type not in (None, "function"):
            raise UnsupportedError(
                f"`{field}.type` is {self.type[:40]!r}, and Rockling has no built-in or custom "
                "tools. Turn that off in the app, or send a tool of type `function`.",
                param=f"{field}.type",
            )
        function, field = (self.function, f"{field}.function") if self.function else (self, field)
        name = required(function.name, f"{field}.name")
        return options.tool(name, function.description, function.parameters)


class NamedSchema(Struct):
    schema: dict[str, Any]


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"] | None = None
    json_schema: NamedSchema | None = None
    # Responses have these two here, and llama-server the schema.
    name: str | None = None
    schema: dict[str, Any] | None = None


def schema_of(wire: Format | None, field: str) -> dict[str, Any] | None:
    """`field` is where the route's own clients put the schema."""
    if wire is None or wire.type == "text":
        return None
    schema = wire.json_schema.schema if wire.json_schema else wire.schema
    if wire.type == "json_object":
        return schema or {"type": "object"}
    return required(schema, field) if wire.type else schema


def tools_of(wires: list[WireTool]) -> list[Tool]:
    return [wire.tool(f"tools[{index}]") for index, wire in enumerate(wires)]


def tool_choice_of(wire: ToolMode | WireTool) -> ToolMode | NamedTool:
    return NamedTool(wire.tool("tool_choice").name) if isinstance(wire, WireTool) else wire


def thinks(effort: Effort | None) -> bool | None:
    return None if effort is None else effort not in ("none", "minimal")


def role_of(name: str, field: str) -> Role:
    if (role := _ROLES.get(name.strip().lower())) is None:
        raise InvalidRequestError(f"`{field}` has to be one of: {', '.join(_ROLES)}.", param=field)
    return role


def said(role: Role, content: Content, field: str) -> Message:
    if not isinstance(content, list):
        return Message(role, content or "")
    return message_of(role, (_part(part, f"{field}[{i}]") for i, part in enumerate(content)))


def _part(part: Part, field: str) -> str | Image:
    match part.type:
        case None | "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text":
            return part.text or ""
        case "refusal":
            return part.refusal or ""
        case "image_url" | "input_image":
            if isinstance(part.image_url, ImageUrl):
                return options.image(part.image_url.url, f"{field}.image_url.url")
            field += ".image_url"
            return options.image(required(part.image_url, field), field)
    raise UnsupportedError(
        f"`{field}.type` is {part.type[:40]!r}. Rockling reads text and images; send those.",
        param=f"{field}.type",
    )


def arguments_of(wire: Arguments, field: str) -> dict[str, Any]:
    """The arguments of an earlier call, which travel as JSON inside a string."""
    if not isinstance(wire, str):
        return wire or {}
    text = wire.strip().encode() or b"{}"
    try:
        if not is_deeper_than(text, _ARGUMENT_DEPTH):
            return msgspec.json.decode(text, type=dict[str, Any] | None) or {}
    except (msgspec.DecodeError, RecursionError):
        pass
    raise InvalidRequestError(
        f"`{field}` has to hold a JSON object, at most {_ARGUMENT_DEPTH} deep. "
        "Send the call back as it came.",
        param=field,
    )


def refuse_fields(document: Mapping[str, object], remedies: Mapping[str, str]) -> None:
    """Unknown fields are hints, but to ignore one of these would change the answer."""
    for field, remedy in remedies.items():
        if document.get(field):
            raise UnsupportedError(f"`{field}` is not supported. {remedy}", param=field)
