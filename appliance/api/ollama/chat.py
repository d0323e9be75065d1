"""/api/chat."""

from typing import Any, get_args

from litestar import post
from litestar.types import ASGIApp
from msgspec import Struct

from appliance.api.call import Call
from appliance.api.ollama.encoder import ChatEncoder
from appliance.api.ollama.generation import GenerationBody, answer, images
from appliance.api.options import tool
from appliance.errors import InvalidRequestError
from appliance.request import Chat, Message, Role, ToolCall

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}


class Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class WireTool(Struct):
    function: Function


class CalledFunction(Struct):
    name: str
    arguments: dict[str, Any] | None = None


class WireCall(Struct):
    function: CalledFunction
    id: str | None = None


class WireMessage(Struct):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[WireCall] | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None


class ChatBody(GenerationBody, kw_only=True):
    messages: list[WireMessage] = []
    tools: list[WireTool] = []


def _message(wire: WireMessage, field: str) -> Message:
    role = _ROLES.get(wire.role.strip().lower())
    if role is None:
        raise InvalidRequestError(
            f"`{field}.role` has to be one of: {', '.join(_ROLES)}.", param=f"{field}.role"
        )
    return Message(
        role,
        wire.content or "",
        images=images(wire.images or [], f"{field}.images"),
        reasoning=wire.thinking or "",
        tool_calls=[
            ToolCall(call.id or "", call.function.name, call.function.arguments or {})
            for call in wire.tool_calls or []
        ],
        call_id=wire.tool_call_id or "",
        tool_name=wire.tool_name or "",
    )


def _chat(body: ChatBody) -> Chat | None:
    messages = [_message(wire, f"messages[{index}]") for index, wire in enumerate(body.messages)]
    if not messages:
        return None
    if body.system and all(message.role != "system" for message in messages):
        messages.insert(0, Message("system", body.system))
    functions = (wire.function for wire in body.tools)
    tools = [tool(f.name, f.description, f.parameters) for f in functions]
    return Chat(messages, tools=tools, think=body.thinks)


@post("/api/chat", status_code=200)
async def chat(request: Call) -> ASGIApp:
    body = await request.decode(ChatBody)
    return await answer(request, body, _chat(body), ChatEncoder)


ROUTES = [chat]
