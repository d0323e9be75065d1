"""/v1/responses, without state: each request brings its whole conversation."""

import asyncio
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any

import msgspec
from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.content import (
    ROLES,
    message_of,
    other_part,
    required,
    role_of,
    text_in,
    type_of,
)
from appliance.api.encoding import Json
from appliance.api.http_request import HttpRequest
from appliance.api.openai import fields
from appliance.api.openai.response_encoder import ResponseEncoder
from appliance.api.options import (
    keep_alive_seconds,
    refuse_fields,
    sampling_overrides,
    with_reasoning,
)
from appliance.api.replies import reply_to
from appliance.api.tools import (
    CalledFunction,
    Offer,
    ToolChoice,
    WireTool,
    full_name,
    offers_in,
    with_tools,
)
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.request import Chat, Image, Message, NamedTool, Request, Role
from appliance.models.names import DEFAULT

_STATELESS = "Rockling stores no conversations, so send every earlier turn whole in `input`."
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "prompt": "Rockling stores no prompts, so send its text in `instructions`.",
    "background": "Rockling stores no responses, so wait for this one or stream it.",
}
_KNOWN_ITEMS = (
    *("message", "reasoning", "function_call", "function_call_output"),
    *("custom_tool_call", "custom_tool_call_output"),
)
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")


class Item(Struct):
    """Each known type of item uses a few of these."""

    role: str | None = None
    content: fields.Content = None
    summary: fields.Content = None
    call_id: str | None = None
    namespace: str | None = None
    output: fields.Content = None


def _message(wire: dict[str, Any], field: str) -> Message | None:
    """None for an item that only keeps the books."""
    kind = type_of(wire, field) or "message"
    if kind == "item_reference":
        raise UnsupportedError(
            f"`{field}.type` is {kind!r}, which is not supported. {_STATELESS}",
            param=f"{field}.type",
        )
    if kind not in _KNOWN_ITEMS:
        return _other_item(wire, kind, field)
    item = convert(wire, Item, field)
    match kind:
        case "message":
            role = role_of(required(item.role, f"{field}.role"), f"{field}.role")
            return fields.parse_message(role, item.content, f"{field}.content")
        case "reasoning":
            return Message("assistant", "", reasoning=text_in(item.content or item.summary))
        case "function_call" | "custom_tool_call":
            call = convert(wire, CalledFunction, field).call(item.call_id)
            call = msgspec.structs.replace(call, name=full_name(call.name, item.namespace))
            return Message("assistant", "", tool_calls=[call])
    result = fields.parse_message("tool", item.output, f"{field}.output")
    return msgspec.structs.replace(result, call_id=item.call_id or "")


def _other_item(wire: dict[str, Any], kind: str, field: str) -> Message | None:
    if kind == "input_image":  # A part, whose message has been forgotten.
        return message_of("user", [fields.parse_part(wire, field)])
    usual: Role = "tool" if kind.endswith("_output") else "assistant" if "_call" in kind else "user"
    text = other_part(wire, kind, field)
    return Message(ROLES.get(str(wire.get("role")), usual), text) if text else None


class TextOptions(Struct):
    format: fields.ResponseFormat | None = None


class ReasoningOptions(Struct):
    effort: str | None = None


class ResponsesBody(Struct):
    """The fields of `Sampling` are read too. Any other field is a hint, and is ignored."""

    input: str | Annotated[list[dict[str, Any]], Meta(min_length=1)]
    model: str = DEFAULT
    instructions: str | None = None
    stream: bool = False
    max_output_tokens: fields.TokenLimit | None = None
    tools: list[WireTool] = []
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = msgspec.field(default_factory=TextOptions)
    reasoning: ReasoningOptions = msgspec.field(default_factory=ReasoningOptions)
    metadata: dict[str, Any] = {}
    keep_alive: str | float | None = None

    def items(self) -> Iterator[tuple[dict[str, Any], str]]:
        given = self.input
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return ((item, f"input[{index}]") for index, item in enumerate(items))

    def offers(self) -> Iterator[Offer]:
        yield from offers_in(self.tools, "tools")
        for item, field in self.items():
            if item.get("type") in _ITEMS_WITH_TOOLS:
                wires = convert(item.get("tools") or [], list[WireTool], f"{field}.tools")
                yield from offers_in(wires, f"{field}.tools")

    def members(self) -> dict[str, Json]:
        """What a call to a namespace's tool has to say, by the name that the model knows."""
        return {
            full_name(wire.label, namespace): {"name": wire.label, "namespace": namespace}
            for wire, _, namespace in self.offers()
            if namespace
        }

    def chat(self) -> Chat:
        turns = _turns([it for item, field in self.items() if (it := _message(item, field))])
        if not turns:
            raise InvalidRequestError("`input` holds no message. Add one.", param="input")
        messages = [Message("system", self.instructions), *turns] if self.instructions else turns
        *_, (last, _) = self.items()
        continues = False if last.get("status") == "completed" else None
        chat = Chat(messages, parallel_calls=self.parallel_tool_calls, continues=continues)
        chat = with_reasoning(chat, self.reasoning.effort, "reasoning.effort")
        return with_tools(chat, self.offers(), self.tool_choice)


def _turns(items: list[Message]) -> list[Message]:
    """One assistant turn travels as several items: its reasoning, its text and each call."""
    turns: list[Message] = []
    for role, run in groupby(items, key=lambda item: item.role):
        group = list(run)
        turns += [_merged(group)] if role == "assistant" else group
    return turns


def _merged(items: list[Message]) -> Message:
    parts: list[str | Image] = []
    for item in items:
        parts += [item.content, *item.images]
    return msgspec.structs.replace(
        message_of("assistant", parts),
        reasoning="\n".join(item.reasoning for item in items if item.reasoning),
        tool_calls=[call for item in items for call in item.tool_calls],
    )


def _echoed(body: ResponsesBody, chat: Chat, core: Request) -> Json:
    """A response repeats what was asked, and typed clients insist on it."""
    choice = chat.tool_choice
    return {
        "model": core.model,
        "instructions": body.instructions,
        "max_output_tokens": core.max_tokens,
        "temperature": core.sampling.get("temperature"),
        "top_p": core.sampling.get("top_p"),
        "tools": [{"type": "function", **msgspec.structs.asdict(tool)} for tool in chat.tools],
        "tool_choice": (
            {"type": "function", "name": choice.name} if isinstance(choice, NamedTool) else choice
        ),
        "parallel_tool_calls": chat.parallel_calls,
        "text": {"format": _format(body.text.format, core)},
        "reasoning": body.reasoning,
        "metadata": body.metadata,
    }


def _format(wire: fields.ResponseFormat | None, core: Request) -> Json:
    if wire is None or core.schema is None:
        return {"type": "text"}
    if wire.type == "json_object":
        return {"type": wire.type}
    return {"type": "json_schema", "name": wire.name or "response", "schema": core.schema}


@post(["/v1/responses", "/responses"], status_code=200)
async def responses(request: HttpRequest) -> ASGIApp:
    document = await request.document()
    refuse_fields(document, _REFUSED)
    body = convert(document, ResponsesBody)
    chat = await asyncio.to_thread(body.chat)
    core = Request(
        model=body.model.strip() or DEFAULT,
        prompts=[chat],
        sampling=sampling_overrides(document),
        max_tokens=None if body.max_output_tokens == -1 else body.max_output_tokens,
        schema=fields.schema_of(body.text.format, "text.format.schema"),
        keep_alive=keep_alive_seconds(body.keep_alive),
    )
    members = await asyncio.to_thread(body.members)
    encoder = ResponseEncoder(request.stats.id, _echoed(body, chat, core), members)
    return await reply_to(request, core, encoder, stream=body.stream)
