"""/v1/chat/completions."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.content import ROLES, role_of
from appliance.api.encoding import Json, token_odds
from appliance.api.http_request import HttpRequest
from appliance.api.openai import fields
from appliance.api.openai.common import ChoicesBody, ChoicesEncoder, choice, text_among
from appliance.api.options import Alternatives, refuse_fields, with_reasoning
from appliance.api.replies import reply_to
from appliance.api.tools import (
    CalledFunction,
    ToolChoice,
    WireCall,
    WireTool,
    arguments_text,
    calls_of,
    offers_in,
    with_tools,
)
from appliance.core.errors import InvalidRequestError
from appliance.core.events import Event, FinishReason, Reasoning, ToolCallEvent, Usage
from appliance.core.request import Chat, Message, Request, Role

_REFUSED = {
    **fields.OTHER_CONSTRAINTS,
    "audio": "Rockling answers in text; leave it out.",
    "web_search_options": "Rockling does not search the web; leave it out.",
}
# `function`, `function_call` and `functions` are what tools were called at first.
_ROLES: dict[str, Role] = {**ROLES, "function": "tool"}


class OpenAIMessage(Struct):
    role: str
    content: fields.Content = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # vLLM's and Ollama's name for it.
    tool_calls: list[WireCall] | None = None
    function_call: CalledFunction | None = None
    tool_call_id: str | None = None
    name: str | None = None

    def message(self, field: str) -> Message:
        role = role_of(self.role, f"{field}.role", _ROLES)
        calls = calls_of(self.tool_calls, f"{field}.tool_calls")
        return msgspec.structs.replace(
            fields.parse_message(role, self.content, f"{field}.content"),
            reasoning=self.reasoning_content or self.reasoning or "",
            tool_calls=calls or ([self.function_call.call("")] if self.function_call else []),
            call_id=self.tool_call_id or "",
            tool_name=(self.name or "") if role == "tool" else "",
        )


class ChatCompletionBody(ChoicesBody, kw_only=True):
    messages: Annotated[list[OpenAIMessage], Meta(min_length=1)]
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    chat_template_kwargs: dict[str, Any] = {}
    tools: list[WireTool] = []
    tool_choice: ToolChoice = "auto"
    functions: list[WireTool] = []
    function_call: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    reasoning: Any = None
    # vLLM's and llama-server's. The latter also takes the name of the field to go on with.
    continue_final_message: bool | str | None = None
    add_generation_prompt: bool = False

    def chat(self) -> Chat:
        arguments = {k: v for k, v in self.chat_template_kwargs.items() if v is not None}
        switch = arguments.pop("enable_thinking", None)
        messages = [wire.message(f"messages[{index}]") for index, wire in enumerate(self.messages)]
        chat = Chat(
            messages, arguments, parallel_calls=self.parallel_tool_calls, continues=self._continues
        )
        chat = self._with_reasoning(chat)
        if switch is not None:
            think = convert(switch, bool, "chat_template_kwargs.enable_thinking")
            chat = msgspec.structs.replace(chat, think=think)
        if self.has_only_functions:
            offers = offers_in(self.functions, "functions")
            chat = msgspec.structs.replace(chat, parallel_calls=False)
            return with_tools(chat, offers, self.function_call)
        return with_tools(chat, offers_in(self.tools, "tools"), self.tool_choice)

    @property
    def has_only_functions(self) -> bool:
        return bool(self.functions) and not self.tools

    @property
    def _continues(self) -> bool | None:
        if self.continue_final_message is None:
            return False if self.add_generation_prompt else None
        return bool(self.continue_final_message)

    def _with_reasoning(self, chat: Chat) -> Chat:
        """The last that is given counts."""
        chat = with_reasoning(chat, self.reasoning_effort, "reasoning_effort")
        # Ollama reads the effort, and OpenRouter both. Being no field of OpenAI's, it is a hint.
        given = self.reasoning if isinstance(self.reasoning, dict) else {"effort": self.reasoning}
        for switch in (given.get("enabled"), given.get("effort")):
            with suppress(InvalidRequestError):
                chat = with_reasoning(chat, switch, "reasoning")
        return chat


class ChatCompletionEncoder(ChoicesEncoder):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self, usage: Usage) -> bytes:
        role: Json = {"delta": {"role": "assistant", "content": ""}}
        return b"".join(self.chunk([choice(index, role)]) for index in range(self.request.choices))

    def content(self, events: list[Event], *, streamed: bool) -> Json:
        text = text_among(events)
        calls = [_call(e, streamed=streamed) for e in events if isinstance(e, ToolCallEvent)]
        reasoning = "".join(e.text for e in events if isinstance(e, Reasoning))
        thoughts = dict.fromkeys(("reasoning_content", "reasoning"), reasoning)
        parts = {"content": text.text, **thoughts, **self.called(calls)}
        filled = {name: part for name, part in parts.items() if part}
        content: Json = {"delta": filled}
        if not streamed:
            content = {"message": {"role": "assistant", "content": None if calls else "", **filled}}
        if text.tokens or (self.request.logprobs is not None and not streamed):
            content["logprobs"] = {"content": [*map(token_odds, text.tokens)]}
        return content

    def called(self, calls: list[Json]) -> Json:
        return {"tool_calls": calls}


class FunctionCallEncoder(ChatCompletionEncoder):
    """For a caller that has sent `functions`, and knows only one call in a turn."""

    finish_reasons: dict[FinishReason, str] = {"tool_calls": "function_call"}

    def called(self, calls: list[Json]) -> Json:
        return {"function_call": calls[0]["function"]} if calls else {}


def _call(event: ToolCallEvent, *, streamed: bool) -> Json:
    function = {"name": event.call.name, "arguments": arguments_text(event.call)}
    call: Json = {"id": event.call.id, "type": "function", "function": function}
    return {"index": event.index, **call} if streamed else call


async def read_chat(document: Json) -> tuple[ChatCompletionBody, Request]:
    refuse_fields(document, _REFUSED)
    body = convert(document, ChatCompletionBody)
    logprobs = body.top_logprobs if body.logprobs or body.top_logprobs else None
    return body, body.request(document, [await asyncio.to_thread(body.chat)], logprobs)


@post(["/v1/chat/completions", "/chat/completions"], status_code=200)
async def chat_completions(request: HttpRequest) -> ASGIApp:
    body, core = await read_chat(await request.document())
    encoder = FunctionCallEncoder if body.has_only_functions else ChatCompletionEncoder
    return await reply_to(request, core, encoder(request.stats.id, core, body), stream=body.stream)
