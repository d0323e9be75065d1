"""A second model made of the first one's files. With hard links, it takes no disk."""

import secrets
from pathlib import Path

import msgspec

from appliance.core.errors import BadModelError, InvalidRequestError, RocklingError
from appliance.models import disk
from appliance.models.downloads.staging import Staging
from appliance.models.formats.filenames import TOKENIZER_FILES, parts_of
from appliance.models.library import Library
from appliance.models.model import ModelFile
from appliance.models.names import check_name, parse_reference
from appliance.models.records import name_taken
from appliance.store.tables import FileRow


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
    await library.require_disk()
    files = [*((None, file) for file in model.files), *model.adapters.items()]
    (_, first), *others = [(adapter, file) for adapter, file in files if not file.problem]
    await _share(library, first, name, None, model.changed_settings)
    try:
        for adapter, file in others:
            await _share(library, file, name, adapter, {})
    except RocklingError:
        await library.remove(library.resolve(name))
        raise


async def _share(
    library: Library, file: ModelFile, name: str, adapter: str | None, settings: dict[str, object]
) -> None:
    staging, staging_id = Staging(library.folder), secrets.token_hex(4)
    folder = staging.folder(staging_id)
    try:
        await disk.run(lambda: folder.mkdir(parents=True))
        companions = await disk.run(_companions, file)
        await disk.run(disk.link_or_copy, [*parts_of(file.path), *companions], folder)
        mark = await disk.run(disk.footprint, parts_of(folder / file.path.name))
        # It has no source, so that the address of the original goes on meaning the original.
        row = FileRow(
            path=file.path.name,
            model=name,
            companions=[companion.name for companion in companions],
            size=mark.size,
            stamp=mark.stamp,
            findings=msgspec.to_builtins(file.info),
            load_advice=file.load_advice,
            adapter=adapter,
            scale=file.scale,
        )
        await library.install(folder, row, settings)
    finally:
        await disk.run(staging.clear, staging_id)


def _companions(file: ModelFile) -> list[Path]:
    """A file that the owner has put in the folder may have its tokenizer lying beside it."""
    if file.companions or file.info.format == "gguf":
        return file.companions
    return [it for it in map(file.path.with_name, (*TOKENIZER_FILES, "config.json")) if it.exists()]
