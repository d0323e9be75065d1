"""Models on other servers: connecting one, and changing where it is."""

from litestar import patch, post
from msgspec import Struct
from msgspec.structs import asdict

from appliance.api.http_request import HttpRequest
from appliance.core.errors import ConflictError, InvalidRequestError
from appliance.engines.protocol import Remote
from appliance.engines.remote.address import is_same_server
from appliance.engines.remote.discovery import discover
from appliance.models.library import Library
from appliance.models.names import check_name, name_from, normalise
from appliance.services import Services
from appliance.status.views import ModelDetails, NamedModel


class RemoteBody(Struct):
    url: str
    # Its name there, unless the server has only one.
    model: str = ""
    name: str = ""
    key: str = ""
    # Whether another remote model of that name may be replaced.
    replace: bool = True


class RemoteChange(Struct):
    url: str | None = None
    model: str | None = None
    key: str | None = None


@post("/remotes", status_code=200, body=RemoteBody)
async def connect(request: HttpRequest) -> NamedModel:
    """Add a model that lives on another server, or give one a new address and key."""
    services, body = request.services, await request.decode(RemoteBody)
    given = check_name(body.name) if body.name.strip() else None
    remote = await discover(body.url, body.model, body.key)
    name = given or _name_for(remote)
    other = _displaced(services.library, name, remote)
    # Two servers often have the same model, and only a name that the owner gives moves one.
    if other and not given and (other.url, other.model) != (remote.url, remote.model):
        raise ConflictError(
            f"{name} is the name of a model at {other.url}. Choose another name to have both, or "
            "give that one to replace it.",
            param="name",
        )
    if other and not body.replace:
        raise ConflictError(
            f"{name} is now {_described(other)}. Replace it with {_described(remote)}?",
            param="replace",
        )
    details = await _save(services, name, remote)
    return NamedModel(**asdict(details), replaced=_described(other) if other else None)


@patch("/remotes/{name:path}", body=RemoteChange)
async def change_remote(request: HttpRequest, name: str) -> ModelDetails:
    """Change a remote model's address, key or name there. A key stays only with its own server."""
    services, body = request.services, await request.decode(RemoteChange)
    model = services.library.resolve(name[1:])
    if not (old := model.remote):
        raise InvalidRequestError(f"{model.name} is on this machine, so it has no server.")
    url = old.url if body.url is None else body.url
    kept_key = old.key if is_same_server(url, old.url) else ""
    there = old.model if body.model is None else body.model
    remote = await discover(url, there, kept_key if body.key is None else body.key)
    if (remote.kind, remote.dimensions) != (old.kind, old.dimensions):
        raise ConflictError(
            f"That is {_described(remote)}, which cannot do the work of {_described(old)}. "
            "Connect it under a name of its own.",
            param="model",
        )
    return await _save(services, model.name, remote)


async def _save(services: Services, name: str, remote: Remote) -> ModelDetails:
    await services.library.connect(name, remote)
    if services.workers.problem(model := services.library.resolve(name)):
        await services.workers.try_server(model, briefly=True)  # It may have been mended there.
    return services.status.model(name)


def _name_for(remote: Remote) -> str:
    # llama-server calls a model by its file's path.
    return name_from(normalise(remote.model).rpartition("/")[2].removesuffix(".gguf"))


def _displaced(library: Library, name: str, remote: Remote) -> Remote | None:
    other = library.models[name].remote if name in library.models else None
    return other if other and _described(other) != _described(remote) else None


def _described(remote: Remote) -> str:
    size = f" ({remote.dimensions} dimensions)" if remote.dimensions else ""
    return f"the {remote.kind} model {remote.model}{size} at {remote.url}"
