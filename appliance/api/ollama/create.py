"""Making a model as a Modelfile says: /api/blobs takes its files, and /api/create the rest."""

import asyncio
from collections.abc import AsyncGenerator

from litestar import Response, head, post
from litestar.types import ASGIApp

from appliance.api import options
from appliance.api.admin.definitions import new_creation
from appliance.api.bodies import convert
from appliance.api.encoding import Json
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.library import (
    SECONDS_BETWEEN_LINES,
    pull_statuses,
    report,
    require_manager,
)
from appliance.api.ollama.wire import ModelBody
from appliance.models.downloads.download import Download
from appliance.models.ollama.blobs import absent, parse_digest
from appliance.models.ollama.creation import Creation
from appliance.models.ollama.definition import Definition

_REFUSAL = "Only the owner may create models. Run `rockling import Modelfile` on the appliance."
_REFUSED = {
    "modelfile": "Send its parts as `from`, `system` and `parameters`, as Ollama has it since "
    "0.5.5, or use `rockling import Modelfile`.",
    "remote_host": "For a model on another server, use `rockling connect`.",
}


class CreateBody(ModelBody, kw_only=True):
    stream: bool = True
    # The older spelling of `quantize`.
    quantization: str = ""


@head("/api/blobs/{digest:str}")
async def check_blob(request: HttpRequest, digest: str) -> None:
    require_manager(request, _REFUSAL)
    if not await request.services.blobs.has(sha256 := parse_digest(digest)):
        raise absent(sha256)


@post("/api/blobs/{digest:str}")
async def send_blob(request: HttpRequest, digest: str) -> Response[str]:
    require_manager(request, _REFUSAL)
    blobs, sha256 = request.services.blobs, parse_digest(digest)
    if await blobs.has(sha256):
        return Response("", status_code=200)
    await blobs.receive(sha256, request.content_length or 0, request.chunks())
    return Response("", status_code=201)


@post("/api/create", status_code=200)
async def create(request: HttpRequest) -> ASGIApp:
    require_manager(request, _REFUSAL)
    services, document = request.services, await request.document()
    options.refuse_fields(document, _REFUSED)
    body = convert(document, CreateBody)
    definition = convert({"quantize": body.quantization} | document, Definition)
    creation = await new_creation(services, body.wanted, definition, overwrites=True)
    download = None
    if definition.base and not services.library.find(definition.base):
        download = await services.downloads.pull(definition.base, None, None)
    return await report(request, _statuses(download, creation), stream=body.stream)


async def _statuses(download: Download | None, creation: Creation) -> AsyncGenerator[Json]:
    if download:
        async for status in pull_statuses(download):
            yield status
    task = asyncio.create_task(creation.run())
    try:
        while not (await asyncio.wait([task], timeout=SECONDS_BETWEEN_LINES))[0]:
            yield {"status": creation.stage}
    finally:
        task.cancel()
    for notice in task.result():
        yield {"status": notice}
