"""The installed models: their details, settings, aliases and adapters."""

from typing import Any

from litestar import delete, get, patch, post, put
from msgspec import Struct

from appliance.api.http_request import HttpRequest
from appliance.chat.parser.rewriting import check_pattern
from appliance.core.errors import ConflictError, InvalidRequestError
from appliance.engines.protocol import Remote
from appliance.engines.remote.discovery import discover
from appliance.models.downloads.copies import copy_model
from appliance.models.library import Library
from appliance.models.names import DEFAULT, check_name, name_from, normalise, parse_reference
from appliance.settings.declarations import apply_changes, setting_name
from appliance.settings.model import GROUPS
from appliance.status.views import ModelDetails, ModelSummary


class ModelChoice(Struct):
    model: str


class RemoteBody(Struct):
    url: str
    # Its name there, unless the server has only one.
    model: str = ""
    name: str = ""
    key: str = ""


class CopyBody(Struct):
    model: str
    name: str


class SettingsChange(Struct):
    settings: dict[str, Any]


@get("/models")
async def list_models(request: HttpRequest) -> list[ModelSummary]:
    """List the installed models, the active one first."""
    return request.services.status.models()


@get("/models/{name:path}")
async def show_model(request: HttpRequest, name: str) -> ModelDetails:
    """Show a model's files, adapters and settings."""
    return request.services.status.model(name[1:])


def _name_for(remote: Remote, library: Library) -> str:
    """Two servers often have the same model, and only a name that the owner gives moves one."""
    # llama-server calls a model by its file's path.
    name = name_from(normalise(remote.model).rpartition("/")[2].removesuffix(".gguf"))
    other = library.models[name].remote if name in library.models else None
    if other and (other.url, other.model) != (remote.url, remote.model):
        raise ConflictError(
            f"{name} is the name of a model at {other.url}. Choose another name to have both, or "
            "give that one to replace it.",
            param="name",
        )
    return name


@post("/remotes", status_code=200, body=RemoteBody)
async def connect(request: HttpRequest) -> ModelDetails:
    """Add a model that lives on another server, or give one a new address and key."""
    body = await request.decode(RemoteBody)
    name = check_name(body.name) if body.name.strip() else None
    remote = await discover(body.url, body.model, body.key)
    name = name or _name_for(remote, request.services.library)
    await request.services.library.connect(name, remote, {})
    return request.services.status.model(name)


@post("/copies", status_code=200, body=CopyBody)
async def copy(request: HttpRequest) -> ModelDetails:
    """Make a second model on the same files, with settings of its own."""
    body = await request.decode(CopyBody)
    library = request.services.library
    if (model := library.find(body.model)) and model.name == normalise(body.name):
        raise ConflictError(f"That is {model.name} itself. Choose another name.", param="name")
    await copy_model(library, body.model, body.name)
    return request.services.status.model(body.name)


@patch("/models/{name:path}", body=SettingsChange)
async def change_settings(request: HttpRequest, name: str) -> ModelDetails:
    """Change a model's settings, all or none. A null restores the default."""
    services, changes = request.services, (await request.decode(SettingsChange)).settings
    model = services.library.resolve(name[1:])
    checked = apply_changes(GROUPS, {}, changes)
    if pattern := checked.get("cut"):
        check_pattern(str(pattern))
    if template := checked.get("template"):
        await services.renderer.try_out(str(template))
    await services.library.change_settings(model, changes)
    if "engine" in map(setting_name, changes):
        services.workers.forget_troubles(model)
    return services.status.model(model.name)


@delete("/models/{name:path}")
async def remove_model(request: HttpRequest, name: str) -> None:
    """Delete a model with its files."""
    model, given = request.services.library.resolve(name[1:]), normalise(name[1:])
    if given in (DEFAULT, *model.aliases):
        drop = "" if given == DEFAULT else f" To drop the alias: rockling alias rm {given}."
        raise InvalidRequestError(
            f"{given} only stands for {model.name}.{drop} "
            f"To delete the model: rockling rm {model.name}"
        )
    await request.services.library.remove(model)
    await request.services.workers.unload(model.name)


@put("/active", body=ModelChoice)
async def activate(request: HttpRequest) -> ModelDetails:
    """Choose the model that answers to `default`."""
    model = request.services.library.resolve((await request.decode(ModelChoice)).model)
    await request.services.library.activate(model)
    return request.services.status.model(model.name)


@put("/aliases/{alias:path}", body=ModelChoice)
async def add_alias(request: HttpRequest, alias: str) -> ModelDetails:
    """Give a model another name."""
    model = request.services.library.resolve((await request.decode(ModelChoice)).model)
    await request.services.library.add_alias(alias[1:], model)
    return request.services.status.model(model.name)


@delete("/aliases/{alias:path}")
async def remove_alias(request: HttpRequest, alias: str) -> None:
    """Drop an alias."""
    await request.services.library.remove_alias(alias[1:])


@delete("/adapters/{name:path}")
async def remove_adapter(request: HttpRequest, name: str) -> None:
    """Delete an adapter, named as MODEL+ADAPTER."""
    reference, library = parse_reference(name[1:]), request.services.library
    await library.remove_adapter(library.resolve(reference.model), reference.adapter or "")
