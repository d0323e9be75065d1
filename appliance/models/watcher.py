"""Keeping the library true to the models folder, where the owner may add and remove files."""

import logging
from pathlib import Path

import msgspec
from sqlmodel import Session

from appliance.core.errors import RocklingError
from appliance.engines.model_info import ModelInfo
from appliance.models import disk, inspector, records
from appliance.models.formats.filenames import stem_of
from appliance.models.formats.registry import MODEL_SUFFIXES, WEIGHT_FORMATS
from appliance.models.library import Library
from appliance.models.names import name_from
from appliance.store.tables import FileRow

log = logging.getLogger(__name__)


class FolderWatcher:
    """Polls, since inotify misses network shares and disks that are mounted late."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._last_survey: dict[str, disk.Footprint] = {}
        self._not_models: dict[str, disk.Footprint] = {}
        # The library's `changes` and `folder_version` when it last agreed with the folder.
        self._in_step_at: tuple[int, int] | None = None

    async def look(self) -> None:
        """Holds no lock. What an install or a removal overtakes is left to the next look."""
        library = self._library
        version = library.folder_version
        survey = await disk.run(disk.survey, library.folder)
        await library.check_disk()
        if version is None or version != library.folder_version:
            return
        if self._in_step_at == (library.changes, version) and survey == self._last_survey:
            return
        steady = dict(survey.items() & self._last_survey.items())
        self._last_survey, self._in_step_at = survey, None
        try:
            await self._catch_up(survey, steady, version)
        except RocklingError as error:
            log.warning("Cannot record a change in the models folder: %s", error.message)
        else:
            self._in_step_at = (library.changes, version) if steady == survey else None

    async def _catch_up(
        self, survey: dict[str, disk.Footprint], steady: dict[str, disk.Footprint], version: int
    ) -> None:
        """Only files that are `steady`, having stopped growing, are opened."""
        library = self._library
        known = {library.relative(file.path): file for file in library.all_files()}
        companions = {library.relative(p) for file in known.values() for p in file.companions}
        flipped = {path for path, file in known.items() if file.missing == (path in survey)}
        changed = [
            path
            for path, mark in sorted(steady.items())
            if path not in companions
            and self._not_models.get(path) != mark
            and (path not in known or known[path].stamp != mark.stamp)
        ]
        inspected = await inspector.inspect([library.folder / path for path in changed])
        found = {}
        for path, info in zip(changed, inspected, strict=True):
            if path in known or _is_meant_as_a_model(path, info):
                found[path] = info
            else:
                self._not_models[path] = steady[path]

        def write(session: Session) -> None:
            for path in flipped:
                session.get_one(FileRow, path).missing = path not in survey
            for path, info in found.items():
                _record(session, path, steady[path], info)

        if (flipped or found) and version == library.folder_version:
            await library.change(write)


def _is_meant_as_a_model(path: str, info: ModelInfo) -> bool:
    """A broken model is listed with its problem. A README, or a model's accessory, is not."""
    if info.kind in ("adapter", "projector"):
        log.info("%r is a model's %s, so it is not listed by itself", path, info.kind)
        return False
    if info.format == "safetensors":
        log.info("%r is part of a checkpoint, which `rockling import FOLDER` converts", path)
        return False
    return info.format in WEIGHT_FORMATS or path.lower().endswith(MODEL_SUFFIXES)


def _record(session: Session, path: str, mark: disk.Footprint, info: ModelInfo) -> None:
    facts = {**mark._asdict(), "findings": msgspec.to_builtins(info)}
    if row := session.get(FileRow, path):
        row.sqlmodel_update(facts)
        return
    stem = stem_of(Path(path))
    name = (Path(path).parent.name or stem) if stem.lower() == "model" else stem
    records.add_found_file(session, FileRow(path=path, model=name_from(name), **facts))
