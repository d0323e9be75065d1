"""A second model made of the first one's files. With hard links, it takes no disk."""

from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.models.downloads.assembly import Assembly
from appliance.models.library import Library
from appliance.models.names import check_name, parse_reference
from appliance.models.records import name_taken


async def copy_model(library: Library, source: str, destination: str) -> None:
    """The copy starts with the same settings and adapters, and then has a life of its own."""
    reference = parse_reference(source)
    model = library.resolve(reference.model)
    if reference.adapter is not None:
        raise InvalidRequestError(
            f"That names an adapter. Copy {model.name}, and its adapters come with it.",
            param="source",
        )
    name = check_name(destination)
    if name == model.name:
        return
    if model.problem:
        raise BadModelError(model.problem)
    if name in library.models:
        raise name_taken(name, "another model")
    if model.remote:
        await library.connect(name, model.remote, model.changed_settings)
        return
    async with Assembly(library, name) as assembly:
        for adapter, file in model.usable_files:
            await assembly.share(file, adapter)
        await assembly.install(model.changed_settings, replaces=False)
