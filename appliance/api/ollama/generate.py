"""/api/generate."""

import asyncio

from litestar import post
from litestar.types import ASGIApp

from appliance.api.bodies import convert
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.encoder import GenerateEncoder
from appliance.api.ollama.generation import GenerationBody, answer, images
from appliance.api.options import refuse_fields, thinks
from appliance.core.errors import UnsupportedError
from appliance.core.request import Chat, Infill, Message, Prompt
from appliance.models.model import Model
from appliance.models.names import parse_reference

_REFUSED = {
    "template": "Rockling does not run Go templates. Send the finished prompt with `raw: true`, or "
    "give the model a Jinja one: rockling set MODEL template=TEXT",
    "context": "To go on from an earlier reply, send the conversation to /api/chat.",
}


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
    question = Message("user", body.prompt, images(body.images, "images"))
    return Chat([*system, question], think=thinks(body.think, "think"))


def _expects_a_chat(model: Model) -> bool:
    settings = model.settings.replying
    is_base_model = model.main_file.info.kind == "completion"
    return bool(settings.template or settings.system) or not is_base_model


@post("/api/generate", status_code=200)
async def generate(request: HttpRequest) -> ASGIApp:
    document = await request.document()
    refuse_fields(document, _REFUSED)
    body = convert(document, GenerateBody)
    model = request.services.library.resolve(parse_reference(body.wanted).model)
    prompt = await asyncio.to_thread(_prompt, body, model)
    return await answer(request, body, prompt, GenerateEncoder)
