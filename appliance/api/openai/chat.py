"""/v1/chat/completions."""

from typing import Annotated, Any, get_args

from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.call import Call
from appliance.api.openai.common import Alternatives, ChoicesEncoder, CommonBody, Json, choice
from appliance.api.replies import reply_to
from appliance.errors import InvalidRequestError, UnsupportedError
from appliance.events import Text, Usage
from appliance.request import Chat, Message, Role

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}


class Part(Struct):
    type: str
    text: str | None = None


class WireMessage(Struct):
    role: str
    content: str | list[Part] | None = None
    tool_calls: list[Any] | None = None


class ResponseFormat(Struct):
    type: str = "text"


class ChatBody(CommonBody, kw_only=True):
    messages: Annotated[list[WireMessage], Meta(min_length=1)]
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    chat_template_kwargs: dict[str, Any] = {}
    tools: list[Any] = []
    tool_choice: Any = "auto"
    response_format: ResponseFormat | None = None


class ChatEncoder(ChoicesEncoder):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self, usage: Usage) -> bytes:
        role: Json = {"delta": {"role": "assistant", "content": ""}}
        return b"".join(self.chunk([choice(index, role)]) for index in range(self.request.choices))

    def content(self, text: Text, *, streamed: bool) -> Json:
        fields: Json
        if streamed:
            fields = {"delta": {"content": text.text} if text.text else {}}
        else:
            fields = {"message": {"role": "assistant", "content": text.text}}
        if text.tokens or (self.request.logprobs is not None and not streamed):
            entries = [
                _scored(token.piece, token.logprob)
                | {"top_logprobs": [_scored(*other) for other in token.alternatives]}
                for token in text.tokens
            ]
            fields["logprobs"] = {"content": entries}
        return fields


def _scored(piece: bytes, logprob: float | None) -> Json:
    return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}


def _message(wire: WireMessage, field: str) -> Message:
    role = _ROLES.get(wire.role.strip().lower())
    if role is None:
        raise InvalidRequestError(
            f"`{field}.role` has to be one of: {', '.join(_ROLES)}.", param=f"{field}.role"
        )
    if wire.tool_calls:
        raise _lacks("tool calls", f"{field}.tool_calls")
    if not isinstance(wire.content, list):
        return Message(role, wire.content or "")
    if any(part.type != "text" for part in wire.content):
        raise _lacks("images, sound or files", f"{field}.content")
    return Message(role, "\n".join(part.text or "" for part in wire.content))


def _lacks(ability: str, field: str) -> UnsupportedError:
    return UnsupportedError(f"Rockling does not handle {ability}, as `{field}` asks.", param=field)


@post("/v1/chat/completions", status_code=200)
async def chat_completions(request: Call) -> ASGIApp:
    document = await request.document()
    body = convert(document, ChatBody)
    if body.tools and body.tool_choice != "none":
        raise _lacks("tool calls", "tools")
    if body.response_format and body.response_format.type != "text":
        raise _lacks("structured output", "response_format")
    messages = [_message(wire, f"messages[{index}]") for index, wire in enumerate(body.messages)]
    logprobs = body.top_logprobs if body.logprobs or body.top_logprobs else None
    core = body.request(document, [Chat(messages, body.chat_template_kwargs)], logprobs)
    encoder = ChatEncoder(request.record.id, core, body)
    return await reply_to(request, core, encoder, stream=body.stream)


ROUTES = [chat_completions]
