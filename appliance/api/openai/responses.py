"""/v1/responses, without state: each request brings its whole conversation."""

import asyncio
from itertools import groupby
from typing import Annotated, Any

import msgspec
from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.content import message_of, required, role_of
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
from appliance.api.tools import Arguments, ToolMode, WireTool, arguments_of, with_tools
from appliance.core.errors import UnsupportedError
from appliance.core.request import Chat, Image, Message, NamedTool, Request, ToolCall
from appliance.models.names import DEFAULT

_STATELESS = "Rockling stores no conversations, so send every earlier turn whole in `input`."
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "prompt": "Rockling stores no prompts, so send its text in `instructions`.",
    "background": "Rockling stores no responses, so wait for this one or stream it.",
}


class Item(Struct):
    """Each type of item uses a few of these."""

    type: str | None = None
    role: str | None = None
    status: str | None = None
    content: fields.Content = None
    summary: fields.Content = None
    call_id: str | None = None
    name: str | None = None
    arguments: Arguments = None
    output: fields.Content = None

    def message(self, field: str) -> Message:
        match self.type:
            case None | "message":
                role = role_of(required(self.role, f"{field}.role"), f"{field}.role")
                return fields.parse_message(role, self.content, f"{field}.content")
            case "reasoning":
                name = "content" if self.content else "summary"
                thought = fields.parse_message(
                    "assistant", self.content or self.summary, f"{field}.{name}"
                )
                return Message("assistant", "", reasoning=thought.content)
            case "function_call":
                arguments = arguments_of(self.arguments, f"{field}.arguments")
                call = ToolCall(self.call_id or "", required(self.name, f"{field}.name"), arguments)
                return Message("assistant", "", tool_calls=[call])
            case "function_call_output":
                result = fields.parse_message("tool", self.output, f"{field}.output")
                return msgspec.structs.replace(result, call_id=self.call_id or "")
        remedy = "Send messages, reasoning, function calls and their output."
        raise UnsupportedError(
            f"`{field}.type` is {self.type[:40]!r}, which is not supported. "
            + (_STATELESS if self.type == "item_reference" else remedy),
            param=f"{field}.type",
        )


class TextOptions(Struct):
    format: fields.ResponseFormat | None = None


class ReasoningOptions(Struct):
    effort: str | None = None


class ResponsesBody(Struct):
    """The fields of `Sampling` are read too. Any other field is a hint, and is ignored."""

    input: str | Annotated[list[Item], Meta(min_length=1)]
    model: str = DEFAULT
    instructions: str | None = None
    stream: bool = False
    max_output_tokens: fields.TokenLimit | None = None
    tools: list[WireTool] = []
    tool_choice: ToolMode | WireTool = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = msgspec.field(default_factory=TextOptions)
    reasoning: ReasoningOptions = msgspec.field(default_factory=ReasoningOptions)
    metadata: dict[str, Any] = {}
    keep_alive: str | float | None = None

    def chat(self) -> Chat:
        items = (
            [Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        )
        turns = _turns([item.message(f"input[{index}]") for index, item in enumerate(items)])
        messages = [Message("system", self.instructions), *turns] if self.instructions else turns
        continues = False if items[-1].status == "completed" else None
        chat = Chat(messages, parallel_calls=self.parallel_tool_calls, continues=continues)
        chat = with_reasoning(chat, self.reasoning.effort, "reasoning.effort")
        return with_tools(chat, self.tools, self.tool_choice)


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


@post("/v1/responses", status_code=200)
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
    encoder = ResponseEncoder(request.stats.id, _echoed(body, chat, core))
    return await reply_to(request, core, encoder, stream=body.stream)
