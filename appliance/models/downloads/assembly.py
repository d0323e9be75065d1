"""A model that is put together out of sight, a folder for each file, and installed in one step."""

import secrets
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

import msgspec
from sqlmodel import Session

from appliance.engines.model_info import ModelInfo
from appliance.models import disk, records
from appliance.models.downloads.staging import Staging
from appliance.models.formats.filenames import TOKENIZER_FILES, parts_of
from appliance.models.library import Library, Staged
from appliance.models.model import ModelFile
from appliance.store.tables import FileRow, ModelRow


class Assembly:
    def __init__(self, library: Library, name: str) -> None:
        self.name = name
        self.staging = Staging(library.folder)
        self.staged: Staged = {}
        self._library = library
        self._ids: list[str] = []

    async def __aenter__(self) -> Self:
        await self._library.require_disk()
        return self

    async def __aexit__(self, *_: object) -> None:
        for staging_id in self._ids:
            await disk.run(self.staging.clear, staging_id)

    async def new_folder(self) -> Path:
        self._ids.append(secrets.token_hex(4))
        folder = self.staging.folder(self._ids[-1])
        await disk.run(lambda: folder.mkdir(parents=True))
        return folder

    async def add(self, weights: Path, companions: list[str], info: ModelInfo) -> FileRow:
        """It has no source, so that the address of an original goes on meaning the original."""
        mark = await disk.run(disk.footprint, parts_of(weights))
        self.staged[weights.parent] = FileRow(
            path=weights.name,
            model=self.name,
            companions=companions,
            size=mark.size,
            stamp=mark.stamp,
            findings=msgspec.to_builtins(info),
        )
        return self.staged[weights.parent]

    async def share(self, file: ModelFile, adapter: str | None = None) -> None:
        """Add an installed file. With hard links, it takes no disk."""
        folder, companions = await self.new_folder(), await disk.run(_companions, file)
        await link_installed(self._library, [*parts_of(file.path), *companions], folder)
        row = await self.add(folder / file.path.name, [it.name for it in companions], file.info)
        row.load_advice, row.adapter, row.scale = file.load_advice, adapter, file.scale

    async def install(
        self,
        settings: dict[str, Any],
        *,
        replaces: bool,
        kept: Collection[ModelFile] = (),
        license_text: str = "",
    ) -> None:
        """`kept` are the files that stay, of the model that it replaces."""
        paths = [self._library.relative(file.path) for file in kept]

        def record(session: Session) -> None:
            if session.get(ModelRow, self.name) is not None and not replaces:
                raise records.name_taken(self.name, "another model")
            records.define_model(session, self.name, paths, list(self.staged.values()), settings)
            if license_text:
                records.set_license(session, self.name, license_text)

        await self._library.install(self.name, self.staged, record)


async def link_installed(library: Library, paths: list[Path], folder: Path) -> None:
    """Only files that came with a digest may be replaced: the owner's own have none."""
    ours = [file.path.with_name(name) for file in library.all_files() for name in file.info.digests]
    await disk.run(disk.link_or_copy, paths, folder, ours)


def _companions(file: ModelFile) -> list[Path]:
    """A file that the owner has put in the folder may have its tokenizer lying beside it."""
    if file.companions or file.info.format == "gguf":
        return file.companions
    return [it for it in map(file.path.with_name, (*TOKENIZER_FILES, "config.json")) if it.exists()]
