"""/v1/messages and /v1/messages/count_tokens. Any optional field may be null."""

import asyncio
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api import options
from appliance.api.anthropic.encoder import MessageEncoder
from appliance.api.bodies import convert
from appliance.api.content import ROLES, message_of, other_part, required, role_of, type_of
from appliance.api.http_request import HttpRequest
from appliance.api.replies import reply_to
from appliance.api.tools import ToolMode, arguments_of, tool_of
from appliance.core.errors import InvalidRequestError
from appliance.core.request import Chat, Image, Message, NamedTool, Request, ToolCall
from appliance.models.names import DEFAULT

# A tool's result is a block here.
_ROLES = {name: role for name, role in ROLES.items() if role != "tool"}

Blocks = str | list[dict[str, Any]] | None


class BlockSource(Struct):
    type: str | None = None
    data: str | None = None
    url: str | None = None
    content: Blocks = None


class WireBlock(Struct):
    """Each known type of block uses a few of these."""

    text: str | None = None
    source: BlockSource | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Blocks = None
    is_error: bool | None = None

    def call(self, field: str) -> ToolCall:
        name = required(self.name, f"{field}.name")
        return ToolCall(self.id or "", name, arguments_of(self.input))

    def result(self, field: str) -> Message:
        parts = _parts(self.content, f"{field}.content")
        # Chat templates have no place for the flag, and the model has to learn of a failure.
        result = message_of("tool", ["Error:", *parts] if self.is_error else parts)
        return msgspec.structs.replace(result, call_id=self.tool_use_id or "")


def _blocks(content: Blocks, field: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each with its type and its place."""
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
    for index, block in enumerate(blocks):
        place = f"{field}[{index}]"
        yield required(type_of(block, place) or None, f"{place}.type"), block, place


def _parts(content: Blocks, field: str) -> list[str | Image]:
    return [part for block in _blocks(content, field) for part in _parts_of(*block)]


def _parts_of(kind: str, wire: dict[str, Any], field: str) -> list[str | Image]:
    if kind == "text":
        return [convert(wire, WireBlock, field).text or ""]
    if kind in ("image", "document"):
        source = required(convert(wire, WireBlock, field).source, f"{field}.source")
        if kind == "image":
            field += ".source.url" if source.url else ".source.data"
            return [options.image(required(source.url or source.data, field), field)]
        if source.type in ("text", "content"):
            return _parts(source.data or source.content, f"{field}.source.content")
    return [other_part(wire, kind, field)]


class AnthropicMessage(Struct):
    role: str
    content: Blocks = None

    def messages(self, field: str) -> Iterator[Message]:
        """Tool results travel inside a user's turn, and become turns of their own."""
        role = role_of(self.role, f"{field}.role", _ROLES)
        parts: list[str | Image] = []
        thoughts, calls, results = [], [], []
        for kind, block, place in _blocks(self.content, f"{field}.content"):
            match kind:
                case "thinking":
                    thoughts.append(convert(block, WireBlock, place).thinking)
                case "tool_use":
                    calls.append(convert(block, WireBlock, place).call(place))
                case "tool_result":
                    results.append(convert(block, WireBlock, place).result(place))
                case _:
                    parts += _parts_of(kind, block, place)
        yield from results
        if any(parts) or calls or not (results or role == "system"):
            reasoning = "\n".join(filter(None, thoughts))
            message = message_of(role, parts)
            yield msgspec.structs.replace(message, reasoning=reasoning, tool_calls=calls)


class AnthropicTool(Struct):
    name: str | None = None
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None

    @property
    def is_built_in(self) -> bool:
        """Anthropic's servers run it, or only its models know its schema."""
        return self.type not in (None, "", "custom") and self.input_schema is None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] | None = None
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def choice(self) -> ToolMode | NamedTool:
        if self.type == "tool":
            return NamedTool(required(self.name, "tool_choice.name"))
        return "required" if self.type == "any" else self.type or "auto"


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"] | None = None


class OutputFormat(Struct):
    schema: dict[str, Any]


class OutputConfig(Struct):
    format: OutputFormat | None = None


class MessagesBody(Struct):
    """The fields of `Sampling` are read too. Any other field is a hint, and is ignored."""

    messages: Annotated[list[AnthropicMessage], Meta(min_length=1)]
    model: str = DEFAULT
    system: Blocks = None
    max_tokens: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    stream: bool = False
    stop_sequences: str | list[str] = []
    tools: list[AnthropicTool] = []
    tool_choice: ToolChoice = msgspec.field(default_factory=ToolChoice)
    thinking: Thinking = msgspec.field(default_factory=Thinking)
    output_config: OutputConfig = msgspec.field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None  # The older place for `output_config.format`.

    def request(self, document: dict[str, Any], continues: bool | None) -> Request:
        wanted = self.output_config.format or self.output_format
        return Request(
            model=self.model.strip() or DEFAULT,
            prompts=[self._chat(continues)],
            sampling=options.sampling_overrides(document),
            max_tokens=self.max_tokens,
            stop=options.stop_strings(self.stop_sequences, "stop_sequences"),
            schema=wanted.schema if wanted else None,
        )

    def _chat(self, continues: bool | None) -> Chat:
        messages = [message_of("system", _parts(self.system, "system"))] if self.system else []
        for index, wire in enumerate(self.messages):
            messages += wire.messages(f"messages[{index}]")
        if not messages:
            raise InvalidRequestError("`messages` holds no text. Add some.", param="messages")
        return Chat(
            messages,
            tools=[
                tool_of(wire.name, wire.description, wire.input_schema, f"tools[{index}]")
                for index, wire in enumerate(self.tools)
                if not wire.is_built_in
            ],
            skipped_tools=[it.name or str(it.type) for it in self.tools if it.is_built_in],
            tool_choice=self.tool_choice.choice(),
            parallel_calls=not self.tool_choice.disable_parallel_tool_use,
            think=self.thinking.type != "disabled" if self.thinking.type else None,
            continues=continues,
        )


async def _read(request: HttpRequest, *, continues: bool | None) -> tuple[MessagesBody, Request]:
    document = await request.document()
    body = convert(document, MessagesBody)
    return body, await asyncio.to_thread(body.request, document, continues)


@post("/v1/messages", status_code=200)
async def create_message(request: HttpRequest) -> ASGIApp:
    body, core = await _read(request, continues=True)
    encoder = MessageEncoder(request.stats.id, core)
    return await reply_to(request, core, encoder, stream=body.stream)


@post("/v1/messages/count_tokens", status_code=200)
async def count_tokens(request: HttpRequest) -> dict[str, int]:
    _, core = await _read(request, continues=None)  # Agents count histories that end in a call.
    async with request.tracked():
        return {"input_tokens": await request.services.inference.count_tokens(core, request.stats)}
