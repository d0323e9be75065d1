"""The installed models: their details, settings, aliases and adapters."""

from typing import Any

from litestar import delete, get, patch, post, put
from msgspec import Struct
from msgspec.structs import asdict

from appliance.api.http_request import HttpRequest
from appliance.chat.parser.rewriting import check_pattern
from appliance.core.errors import ConflictError, InvalidRequestError
from appliance.models.downloads.copies import copy_model
from appliance.models.names import DEFAULT, normalise, parse_reference
from appliance.settings.declarations import apply_changes, setting_name
from appliance.settings.model import GROUPS
from appliance.status.views import ModelDetails, ModelSummary, NamedModel


class ModelChoice(Struct):
    model: str


class AliasBody(Struct):
    model: str
    # Whether the alias may be taken from another model.
    replace: bool = True


class CopyBody(Struct):
    model: str
    name: str


class SettingsChange(Struct):
    settings: dict[str, Any]


@get("/models")
async def list_models(request: HttpRequest) -> list[ModelSummary]:
    """List the installed models, the active one first."""
    await request.services.workers.ping_servers()
    return request.services.status.models()


@get("/models/{name:path}")
async def show_model(request: HttpRequest, name: str) -> ModelDetails:
    """Show a model's files, adapters and settings."""
    await request.services.workers.ping_servers()
    return request.services.status.model(name[1:])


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
    if checked.get("pinned"):
        await services.workers.try_server(services.library.resolve(model.name), briefly=True)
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


@put("/aliases/{alias:path}", body=AliasBody)
async def add_alias(request: HttpRequest, alias: str) -> NamedModel:
    """Give a model another name."""
    library, body = request.services.library, await request.decode(AliasBody)
    model, holder = library.resolve(body.model), library.holder_of(alias[1:])
    other = holder.name if holder and holder.name != model.name else None
    if other and not body.replace:
        raise ConflictError(
            f"Apps that ask for {normalise(alias[1:])} now get {other}. "
            f"Replace that with {model.name}?",
            param="replace",
        )
    await library.add_alias(alias[1:], model)
    return NamedModel(**asdict(request.services.status.model(model.name)), replaced=other)


@delete("/aliases/{alias:path}")
async def remove_alias(request: HttpRequest, alias: str) -> None:
    """Drop an alias."""
    await request.services.library.remove_alias(alias[1:])


@delete("/adapters/{name:path}")
async def remove_adapter(request: HttpRequest, name: str) -> None:
    """Delete an adapter, named as MODEL+ADAPTER."""
    reference, library = parse_reference(name[1:]), request.services.library
    await library.remove_adapter(library.resolve(reference.model), reference.adapter or "")
