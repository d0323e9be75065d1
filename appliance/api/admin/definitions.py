"""Models as Ollama defines them, for `rockling import` of a Modelfile or of Ollama's folder."""

from litestar import get, post, put
from msgspec import Struct

from appliance.api.http_request import HttpRequest
from appliance.models.ollama.blobs import parse_digest
from appliance.models.ollama.creation import Creation
from appliance.models.ollama.definition import Definition
from appliance.services import Services
from appliance.status.views import BlobView, CreatedView


class DefinitionBody(Struct):
    name: str
    definition: Definition
    # What to tell the owner should the engine refuse its file.
    load_advice: str | None = None


async def new_creation(
    services: Services, name: str, definition: Definition, *, overwrites: bool
) -> Creation:
    creation = Creation(
        services.library, services.downloads.converter, name, definition, overwrites
    )
    if definition.jinja_template:
        await services.renderer.try_out(definition.jinja_template)
    return creation


@get("/blobs/{digest:str}")
async def show_blob(request: HttpRequest, digest: str) -> BlobView:
    """Say whether a file has to be sent, by its SHA-256."""
    blobs, sha256 = request.services.blobs, parse_digest(digest)
    return BlobView(await blobs.has(sha256), str(await blobs.place_for(sha256)))


@put("/blobs/{digest:str}", body=bytes, status_code=204)
async def receive_blob(request: HttpRequest, digest: str) -> None:
    """Send a file that a definition is going to name."""
    size = request.content_length or 0
    await request.services.blobs.receive(parse_digest(digest), size, request.chunks())


@post("/definitions", status_code=200, body=DefinitionBody)
async def define(request: HttpRequest) -> CreatedView:
    """Make a model from blobs or an installed model, in place of one with the same weights."""
    body = await request.decode(DefinitionBody)
    creation = await new_creation(request.services, body.name, body.definition, overwrites=False)
    creation.load_advice = body.load_advice
    return CreatedView(creation.name, await creation.run())
