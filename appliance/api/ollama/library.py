"""Changing what is installed: /api/pull, /api/copy and /api/delete."""

import shlex

from litestar import delete, post
from litestar.types import ASGIApp
from msgspec import Struct

from appliance.api.http_request import HttpRequest
from appliance.api.ollama.progress import report
from appliance.api.ollama.wire import ModelBody
from appliance.core.errors import ForbiddenError, InvalidRequestError
from appliance.models.downloads.copies import copy_model
from appliance.models.library import Library
from appliance.models.names import DEFAULT, normalise, parse_reference


class PullBody(ModelBody, kw_only=True):
    stream: bool = True


class CopyBody(Struct):
    source: str
    destination: str


def _require_owner(http: HttpRequest, refusal: str) -> None:
    # Not a 401: Ollama's command line would hide the message, and ask to sign in at ollama.com.
    if not http.caller.is_owner:
        raise ForbiddenError(
            f"{refusal} Or give this app an owner's key, from `rockling key create NAME --owner`."
        )


def _is_usable(library: Library, name: str) -> bool:
    if model := library.find(name):
        return not model.problem
    return normalise(name) in dict(library.usable_names())


@post("/api/pull", status_code=200)
async def pull(request: HttpRequest) -> ASGIApp:
    body, library = await request.decode(PullBody), request.services.library
    download = None
    if not _is_usable(library, body.wanted):
        quoted = shlex.quote(body.wanted[:200])
        _require_owner(
            request,
            f"{quoted} is not installed, and only the owner may download models. Choose an "
            f"installed one, or run this on the appliance and try again: `rockling pull {quoted}`.",
        )
        download = await request.services.downloads.pull(body.wanted, None, None)
    return await report(request, download, stream=body.stream)


@post("/api/copy", status_code=200)
async def copy(request: HttpRequest) -> str:
    _require_owner(
        request,
        "Only the owner may copy models. Run `rockling cp` on the appliance, or for a second name "
        "`rockling alias add`.",
    )
    body = await request.decode(CopyBody)
    await copy_model(request.services.library, body.source, body.destination)
    return ""


@delete("/api/delete", status_code=200)
async def remove(request: HttpRequest) -> str:
    """Each listed name removes the thing that it names, and no more."""
    _require_owner(request, "Only the owner may delete models. Run `rockling rm` on the appliance.")
    library = request.services.library
    reference = parse_reference((await request.decode(ModelBody)).wanted)
    model, name = library.resolve(reference.model), normalise(reference.model)
    if reference.adapter is not None:
        await library.remove_adapter(model, reference.adapter)
    elif name in model.aliases:
        await library.remove_alias(name)
    elif name == DEFAULT:
        raise InvalidRequestError(
            f"{DEFAULT} only stands for {model.name}. To delete that, name it.", param="model"
        )
    else:
        await library.remove(model)
        await request.services.workers.unload(model.name)
    return ""
