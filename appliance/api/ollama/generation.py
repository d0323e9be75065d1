"""/api/chat and /api/generate. With nothing to answer, they load or unload a model."""

import asyncio
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from litestar import post
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api import options
from appliance.api.bodies import convert
from appliance.api.content import role_of, text_in
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.encoder import LineEncoder
from appliance.api.ollama.wire import NDJSON, ModelBody, line
from appliance.api.openai.fields import Content, parse_message
from appliance.api.options import Alternatives
from appliance.api.replies import reply_to
from appliance.api.tools import ToolChoice, WireCall, WireTool, calls_of, offers_in, with_tools
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.request import Chat, Image, Infill, Message, Prompt, Request
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.serving.queries import Preload
from appliance.settings.model import Sampling

Count = Annotated[int, Meta(le=2**63 - 1)]

_REFUSED = {
    "context": "To go on from an earlier reply, send the conversation to /api/chat.",
}
_GO_FIELD = re.compile(r"\{\{\s*\.(Prompt|System|Response)\s*\}\}")
# Each one more could repeat a prompt of megabytes.
_MOST_GO_FIELDS = 3


class Options(Struct):
    """The fields of `Sampling` are read too. The rest are hints, `num_ctx` above all."""

    num_predict: Count = -1
    num_keep: Count = 0
    stop: str | list[str] = []


_WHOLE_NUMBERS = {
    field.name
    for shape in (Options, Sampling)
    for field in msgspec.structs.fields(shape)
    if isinstance(field.default, int)
}


def _whole(name: str, value: object) -> object:
    """Ollama cuts the fraction off, so apps have come to ship values such as top_k=0.9."""
    return int(value) if name in _WHOLE_NUMBERS and isinstance(value, float) else value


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
        given = {name: _whole(name, it) for name, it in options.filled_in(self.options).items()}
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
    content: Content = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[WireCall] | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None


class OllamaChatBody(GenerationBody, kw_only=True):
    messages: list[OllamaMessage] = []
    tools: list[WireTool] = []
    tool_choice: ToolChoice = "auto"


def _messages(wires: list[OllamaMessage]) -> Iterator[Message]:
    thought = ""
    for index, wire in enumerate(wires):
        if wire.role == "thinking":  # Continue keeps a reply's reasoning as a turn ahead of it.
            thought = text_in(wire.content)
            continue
        field = f"messages[{index}]"
        role = role_of(wire.role, f"{field}.role")
        said = parse_message(role, wire.content, f"{field}.content")
        yield Message(
            role,
            said.content,
            images=_images(wire.images or [], f"{field}.images") + said.images,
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
    return with_tools(chat, offers_in(body.tools, "tools"), body.tool_choice)


@post("/api/chat", status_code=200)
async def chat(request: HttpRequest) -> ASGIApp:
    body = await request.decode(OllamaChatBody)
    return await _answer(request, body, await asyncio.to_thread(_chat, body))


class GenerateBody(GenerationBody, kw_only=True):
    prompt: str = ""
    suffix: str = ""
    images: list[str] = []
    raw: bool = False
    template: str = ""


def _refuse_what_would_be_lost(body: GenerateBody) -> None:
    verbatim = next((name for name in ("suffix", "template", "raw") if getattr(body, name)), None)
    has_no_place = body.system and verbatim != "template"
    templated = "images" if body.images else "system" if has_no_place else None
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
    if body.template:
        return _filled(body.template, body.prompt, body.system or model.settings.replying.system)
    if body.raw or not (body.system or body.images or _expects_a_chat(model)):
        return body.prompt
    system = [Message("system", body.system)] if body.system else []
    question = Message("user", body.prompt, _images(body.images, "images"))
    return options.with_reasoning(Chat([*system, question]), body.think, "think")


def _filled(template: str, prompt: str, system: str) -> str:
    """Of Go's templates, those that only put fields into a text. The prompt ends at .Response."""
    pieces = _GO_FIELD.split(template, _MOST_GO_FIELDS)
    if any("{{" in text for text in pieces[::2]):
        raise UnsupportedError(
            "`template` may hold {{ .System }}, {{ .Prompt }} and {{ .Response }}, but Rockling "
            "runs no more of Go's templates. Send the finished prompt with `raw: true`, or give "
            "the model a Jinja one: rockling set MODEL template=TEXT",
            param="template",
        )
    values, filled = {"Prompt": prompt, "System": system}, pieces[:1]
    for name, text in zip(pieces[1::2], pieces[2::2], strict=True):
        if name == "Response":
            break
        filled += [values[name], text]
    return "".join(filled)


def _expects_a_chat(model: Model) -> bool:
    settings = model.settings.replying
    is_base_model = model.main_file.info.kind == "completion"
    return bool(settings.template or settings.system or settings.messages) or not is_base_model


@post("/api/generate", status_code=200)
async def generate(request: HttpRequest) -> ASGIApp:
    document = await request.document()
    options.refuse_fields(document, _REFUSED)
    body = convert(document | {"template": document.get("template") or ""}, GenerateBody)
    model = request.services.library.resolve(parse_reference(body.wanted).model)
    return await _answer(request, body, await asyncio.to_thread(_prompt, body, model))
