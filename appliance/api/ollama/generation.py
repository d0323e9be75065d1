"""/api/chat and /api/generate. With nothing to answer, they load or unload a model."""

import asyncio
from collections.abc import Iterator
from typing import Annotated, Any

from litestar import post
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api import options
from appliance.api.bodies import convert
from appliance.api.content import role_of
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.encoder import LineEncoder
from appliance.api.ollama.wire import NDJSON, ModelBody, line
from appliance.api.options import Alternatives
from appliance.api.replies import reply_to
from appliance.api.tools import ToolMode, WireCall, WireTool, calls_of, with_tools
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.request import Chat, Image, Infill, Message, Prompt, Request
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.serving.queries import Preload

Count = Annotated[int, Meta(le=2**63 - 1)]

_REFUSED = {
    "template": "Rockling does not run Go templates. Send the finished prompt with `raw: true`, or "
    "give the model a Jinja one: rockling set MODEL template=TEXT",
    "context": "To go on from an earlier reply, send the conversation to /api/chat.",
}


class Options(Struct):
    """The fields of `Sampling` are read too. The rest are hints, `num_ctx` above all."""

    num_predict: Count = -1
    num_keep: Count = 0
    stop: str | list[str] = []


class GenerationBody(ModelBody, kw_only=True):
    stream: bool = True
    system: str = ""
    format: str | dict[str, Any] = ""
    think: bool | str = ""
    options: dict[str, Any] = {}
    keep_alive: str | float | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @property
    def schema(self) -> dict[str, Any] | None:
        wanted = self.format.strip().lower() if isinstance(self.format, str) else self.format
        if wanted in ("json", {}):
            return {"type": "object"}
        if isinstance(wanted, dict):
            return wanted
        if wanted:
            raise InvalidRequestError(
                '`format` has to be "json", or a JSON schema as an object.', param="format"
            )
        return None

    def request(self, prompt: Prompt) -> Request:
        given = options.filled_in(self.options)
        checked = convert(given, Options, "options")
        return Request(
            model=self.wanted,
            prompts=[prompt],
            sampling=options.sampling_overrides(given, "options"),
            max_tokens=checked.num_predict if checked.num_predict > 0 else None,
            stop=options.stop_strings(checked.stop, "options.stop"),
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            schema=self.schema,
            n_keep=options.tokens_to_keep(checked.num_keep),
            keep_alive=options.keep_alive_seconds(self.keep_alive),
        )


def _images(texts: list[str], field: str) -> list[Image]:
    return [options.image(text, f"{field}[{index}]") for index, text in enumerate(texts)]


async def _answer(http: HttpRequest, body: GenerationBody, prompt: Prompt | None) -> ASGIApp:
    encoder = LineEncoder(body.wanted, http.stats, is_chat=isinstance(body, OllamaChatBody))
    if prompt is not None:
        return await reply_to(http, body.request(prompt), encoder, stream=body.stream)
    keep_alive = options.keep_alive_seconds(body.keep_alive)
    await keep_loaded(http, body.wanted, keep_alive)
    last = encoder.last("unload" if keep_alive == 0 else "load", [])
    return ASGIResponse(body=line(last), media_type=NDJSON if body.stream else "application/json")


async def keep_loaded(http: HttpRequest, name: str, seconds: float | None) -> None:
    """What a request with nothing to work on asks for. A pinned model stays, without complaint."""
    model = http.services.library.resolve(parse_reference(name).model)
    http.stats.model = model.name
    if seconds != 0:
        await http.answer(Preload(model.name, http.stats, keep_alive=seconds))
    elif not model.settings.residency.pinned:
        await http.services.workers.unload(model.name)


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


def _messages(wires: list[OllamaMessage]) -> Iterator[Message]:
    thought = ""
    for index, wire in enumerate(wires):
        if wire.role == "thinking":  # Continue keeps a reply's reasoning as a turn ahead of it.
            thought = wire.content or ""
            continue
        field = f"messages[{index}]"
        role = role_of(wire.role, f"{field}.role")
        yield Message(
            role,
            wire.content or "",
            images=_images(wire.images or [], f"{field}.images"),
            reasoning=wire.thinking or (thought if role == "assistant" else ""),
            tool_calls=calls_of(wire.tool_calls, f"{field}.tool_calls"),
            call_id=wire.tool_call_id or "",
            tool_name=wire.tool_name or "",
        )
        thought = ""


def _chat(body: OllamaChatBody) -> Chat | None:
    messages = list(_messages(body.messages))
    if not messages:
        return None
    if body.system and all(message.role != "system" for message in messages):
        messages.insert(0, Message("system", body.system))
    chat = options.with_reasoning(Chat(messages), body.think, "think")
    return with_tools(chat, body.tools, body.tool_choice)


@post("/api/chat", status_code=200)
async def chat(request: HttpRequest) -> ASGIApp:
    body = await request.decode(OllamaChatBody)
    return await _answer(request, body, await asyncio.to_thread(_chat, body))


class GenerateBody(GenerationBody, kw_only=True):
    prompt: str = ""
    suffix: str = ""
    images: list[str] = []
    raw: bool = False


def _refuse_what_would_be_lost(body: GenerateBody) -> None:
    verbatim = "suffix" if body.suffix else "raw" if body.raw else None
    templated = "images" if body.images else "system" if body.system else None
    if verbatim and templated:
        raise UnsupportedError(
            f"`{templated}` needs the chat template, which `{verbatim}` skips. Leave one out.",
            param=templated,
        )


def _prompt(body: GenerateBody, model: Model) -> Prompt | None:
    if not (body.prompt or body.suffix or body.images):
        return None
    _refuse_what_would_be_lost(body)
    if body.suffix:
        return Infill(body.prompt, body.suffix)
    if body.raw or not (body.system or body.images or _expects_a_chat(model)):
        return body.prompt
    system = [Message("system", body.system)] if body.system else []
    question = Message("user", body.prompt, _images(body.images, "images"))
    return options.with_reasoning(Chat([*system, question]), body.think, "think")


def _expects_a_chat(model: Model) -> bool:
    settings = model.settings.replying
    is_base_model = model.main_file.info.kind == "completion"
    return bool(settings.template or settings.system or settings.messages) or not is_base_model


@post("/api/generate", status_code=200)
async def generate(request: HttpRequest) -> ASGIApp:
    document = await request.document()
    options.refuse_fields(document, _REFUSED)
    body = convert(document, GenerateBody)
    model = request.services.library.resolve(parse_reference(body.wanted).model)
    return await _answer(request, body, await asyncio.to_thread(_prompt, body, model))
