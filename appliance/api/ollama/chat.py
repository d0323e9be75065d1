"""/api/chat."""

import asyncio
from collections.abc import Iterator

from litestar import post
from litestar.types import ASGIApp
from msgspec import Struct

from appliance.api.content import role_of
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.encoder import ChatLineEncoder
from appliance.api.ollama.generation import GenerationBody, answer, images
from appliance.api.options import thinks
from appliance.api.tools import ToolMode, WireCall, WireTool, calls_of, with_tools
from appliance.core.request import Chat, Message


class OllamaMessage(Struct):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[WireCall] | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None


class OllamaChatBody(GenerationBody, kw_only=True):
    messages: list[OllamaMessage] = []
    tools: list[WireTool] = []
    tool_choice: ToolMode | WireTool = "auto"


def _message(wire: OllamaMessage, field: str, thought: str) -> Message:
    role = role_of(wire.role, f"{field}.role")
    return Message(
        role,
        wire.content or "",
        images=images(wire.images or [], f"{field}.images"),
        reasoning=wire.thinking or (thought if role == "assistant" else ""),
        tool_calls=calls_of(wire.tool_calls, f"{field}.tool_calls"),
        call_id=wire.tool_call_id or "",
        tool_name=wire.tool_name or "",
    )


def _messages(wires: list[OllamaMessage]) -> Iterator[Message]:
    thought = ""
    for index, wire in enumerate(wires):
        if wire.role == "thinking":  # Continue keeps a reply's reasoning as a turn ahead of it.
            thought = wire.content or ""
        else:
            yield _message(wire, f"messages[{index}]", thought)
            thought = ""


def _chat(body: OllamaChatBody) -> Chat | None:
    messages = list(_messages(body.messages))
    if not messages:
        return None
    if body.system and all(message.role != "system" for message in messages):
        messages.insert(0, Message("system", body.system))
    chat = Chat(messages, think=thinks(body.think, "think"))
    return with_tools(chat, body.tools, body.tool_choice)


@post("/api/chat", status_code=200)
async def chat(request: HttpRequest) -> ASGIApp:
    body = await request.decode(OllamaChatBody)
    return await answer(request, body, await asyncio.to_thread(_chat, body), ChatLineEncoder)
