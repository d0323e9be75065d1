"""/v1/messages and /v1/messages/count_tokens."""

import asyncio

from litestar import post
from litestar.types import ASGIApp

from appliance.api.anthropic.body import MessagesBody
from appliance.api.anthropic.encoder import MessageEncoder
from appliance.api.bodies import convert
from appliance.api.content import role_of
from appliance.api.http_request import HttpRequest
from appliance.api.replies import reply_to
from appliance.core.errors import UnsupportedError
from appliance.core.request import Request


async def _read(request: HttpRequest) -> tuple[MessagesBody, Request]:
    document = await request.document()
    body = convert(document, MessagesBody)
    return body, await asyncio.to_thread(body.request, document)


@post("/v1/messages", status_code=200)
async def messages(request: HttpRequest) -> ASGIApp:
    body, core = await _read(request)
    if role_of(body.messages[-1].role, "messages") == "assistant":
        # The caller would glue a fresh answer onto its own beginning of one.
        raise UnsupportedError(
            "`messages` ends with an assistant turn, and Rockling does not continue one. End with "
            "a user turn; to get JSON, use `output_config.format`.",
            param="messages",
        )
    encoder = MessageEncoder(request.stats.id, core)
    return await reply_to(request, core, encoder, stream=body.stream)


@post("/v1/messages/count_tokens", status_code=200)
async def count_tokens(request: HttpRequest) -> dict[str, int]:
    _, core = await _read(request)
    async with request.tracked():
        return {"input_tokens": await request.services.inference.count_tokens(core, request.stats)}


ROUTES = [messages, count_tokens]
