"""Every change to the installed models, made in their folder, the database and memory alike."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy import Delete
from sqlmodel import Session, col, delete

from appliance.board.models_disk import ModelsDisk
from appliance.core.errors import (
    BadModelError,
    InvalidRequestError,
    NotFoundError,
    RocklingError,
    UnavailableError,
)
from appliance.core.home import Home
from appliance.core.state_file import sync
from appliance.engines.prompt_cache.folder import CacheFolder
from appliance.engines.protocol import Remote
from appliance.engines.registry import ENGINES, check_engine
from appliance.models import disk, records
from appliance.models.model import Fallback, Model, ModelFile
from appliance.models.names import check_name, name_from, normalise
from appliance.models.resolver import Resolver
from appliance.settings.declarations import apply_changes, setting_name
from appliance.settings.model import GROUPS, ModelSettings
from appliance.store.database import Database
from appliance.store.tables import AliasRow, FileRow, ModelRow

# Finished folders, each with the row of its file, whose paths start there.
Staged = dict[Path, FileRow]


def check_together(settings: ModelSettings) -> None:
    """What the declarations cannot check, and holds for any model."""
    check_engine(settings.residency.engine)
    if settings.loading.kv_type != "f16" and settings.loading.flash_attention == "off":
        raise InvalidRequestError(
            "A quantised `kv_type` needs flash attention. Set `flash_attention=auto`.",
            param="kv_type",
        )


class Library(Resolver):
    def __init__(self, database: Database, home: Home) -> None:
        super().__init__()
        self.folder = home.models
        self.changes = 0
        self.on_change: Callable[[], None] = lambda: None
        self._database = database
        self._cache = CacheFolder(home.cache)
        self._disk = ModelsDisk(home)
        self._disk_problem: str | None = None
        self._inodes: dict[Path, object] = {}
        self._file_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._moves_begun = self._moves_ended = 0

    async def load(self) -> None:
        await self.change()
        if not await self.check_disk():
            with suppress(RocklingError):  # On a full disk, the daemon is needed to make room.
                await disk.run(partial(self.folder.mkdir, parents=True, exist_ok=True))

    async def check_disk(self, *, writing: bool = False) -> str | None:
        """What to tell the owner, if the models' disk is away."""
        recorded = [file.path for file in self.all_files()]
        problem = await disk.run(partial(self._disk.check, recorded, writing=writing))
        if problem != self._disk_problem:
            self._disk_problem = problem
            with suppress(RocklingError):  # The next change brings the news to the models.
                await self.change()
        await self._find_links()
        return problem

    async def _find_links(self) -> None:
        stamps = Counter(file.stamp for file in self.all_files())
        alike = {file.path: file.weights for file in self.all_files() if stamps[file.stamp] > 1}
        inodes = await disk.run(disk.inodes, alike) if alike else {}
        if inodes != self._inodes:
            self._inodes = inodes
            self.on_change()

    def older_links(self, file: ModelFile) -> Iterator[tuple[Model, ModelFile]]:
        """The same files under older models' names, as hard links give them. Oldest first."""
        if inodes := self._inodes.get(file.path):
            for model in sorted(self.models.values(), key=lambda model: model.added):
                for other in model.files:
                    if other.path == file.path:
                        return
                    if (self._inodes.get(other.path), other.stamp) == (inodes, file.stamp):
                        yield model, other

    async def require_disk(self) -> None:
        """Before any write, which would otherwise land under the bare mount point."""
        if problem := await self.check_disk(writing=True):
            raise UnavailableError(problem)

    async def change(self, work: Callable[[Session], object] = lambda _: None) -> None:
        """Run `work` as one transaction, then read the library again."""

        def write_and_read(session: Session) -> dict[str, Model]:
            work(session)
            return records.read_models(session, self.folder, self._disk_problem)

        async def commit() -> None:
            self.models = await self._database.run(write_and_read)
            self.changes += 1
            self.on_change()

        await asyncio.shield(commit())  # The thread cannot be cancelled, so memory has to follow.

    async def activate(self, model: Model) -> None:
        if model.problem:
            raise BadModelError(model.problem, param="model")
        await self.change(lambda session: records.activate(session, model.name))

    async def change_settings(self, model: Model, changes: Mapping[str, object]) -> None:
        def write(session: Session) -> None:
            row = records.model_row(session, model.name)
            row.settings = apply_changes(GROUPS, row.settings, changes)
            settings = ModelSettings.of(row.settings)
            check_together(settings)
            limits = [file.info.context_limit or 2**31 for file in model.files]
            context = settings.loading.context
            if context > max(limits) and context != model.settings.loading.context:
                raise InvalidRequestError(
                    f"{model.name} was trained for {max(limits)} tokens, so `context` cannot be "
                    f"{context}. Use that many or fewer.",
                    param="context",
                )
            self._check_failover(model, settings.residency.failover)
            if settings.replying.adapter not in ("", model.settings.replying.adapter):
                model.adapter(normalise(settings.replying.adapter))
            if "engine" in map(setting_name, changes):
                row.working_engine = None

        await self.change(write)

    def _check_failover(self, model: Model, names: tuple[str, ...]) -> None:
        """One that was listed before may stay, since it may be installed again."""
        for name in names:
            if name not in model.settings.residency.failover and not self.stand_in(model, name):
                raise InvalidRequestError(
                    f"{name[:128]!r} cannot answer for {model.name}. Name other models of its "
                    "kind from `rockling list`; embedding models need vectors of the same size.",
                    param="failover",
                )

    async def connect(
        self, name: str, remote: Remote, settings: Mapping[str, object] | None = None
    ) -> None:
        await self.change(lambda session: records.add_remote(session, name, remote, settings))

    async def remember_fallback(self, model: Model, fallback: Fallback) -> None:
        def write(session: Session) -> None:
            row = records.model_row(session, model.name)
            row.working_engine = fallback.engine
            row.fallback = {"reason": fallback.reason, "circumstances": fallback.circumstances}

        await self.change(write)

    async def remember_context_limit(self, file: ModelFile, limit: int) -> None:
        def write(session: Session) -> None:
            if row := session.get(FileRow, self.relative(file.path)):
                row.findings = {**row.findings, "context_limit": limit}

        await self.change(write)

    async def add_alias(self, alias: str, model: Model) -> None:
        name = check_name(alias)

        def write(session: Session) -> None:
            if session.get(ModelRow, name):
                raise records.name_taken(name, "a model")
            session.merge(AliasRow(name=name, model=model.name))

        await self.change(write)

    async def remove_alias(self, alias: str) -> None:
        name = normalise(alias)
        if not self.holder_of(name):
            raise NotFoundError(f"There is no alias {alias[:128]!r}. See `rockling list`.")
        statement = delete(AliasRow).where(col(AliasRow.name) == name)
        await self.change(lambda session: session.exec(statement))

    async def install(self, name: str, staged: Staged, record: Callable[[Session], object]) -> None:
        """Move finished folders in, and `record` them as the model's. All or nothing."""
        async with self._moving_files(name):
            model = self.models.get(name)
            earlier = [*model.files, *model.adapters.values()] if model else []
            await disk.uninterrupted(self._move_in(staged, record, earlier))

    async def _move_in(
        self, staged: Staged, record: Callable[[Session], object], earlier: list[ModelFile]
    ) -> None:
        moved = {}
        try:
            for folder, file in staged.items():
                target = await disk.run(disk.move_in, folder, self.folder, name_from(file.model))
                moved[target] = folder
                file.path = f"{target.name}/{file.path}"
                file.companions = [f"{target.name}/{name}" for name in file.companions]
            await disk.run(sync, self.folder)
            await self.change(record)
        except RocklingError:
            for target, folder in moved.items():
                with suppress(RocklingError):
                    await disk.run(target.rename, folder)
            raise
        with suppress(RocklingError):
            await disk.run(self._erase, self._orphans_among(earlier))
        await self._find_links()

    async def remove(self, model: Model) -> None:
        statement = delete(ModelRow).where(col(ModelRow.name) == model.name)
        await self._delete(model, [*model.files, *model.adapters.values()], statement)

    async def remove_adapter(self, model: Model, name: str) -> None:
        adapter = model.adapter(normalise(name))
        statement = delete(FileRow).where(col(FileRow.path) == self.relative(adapter.path))
        await self._delete(model, [adapter], statement)
        if model.default_adapter == normalise(name):
            await self.change_settings(model, {"adapter": None})

    def relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.folder}/")

    async def _delete(self, model: Model, files: list[ModelFile], forget: Delete) -> None:
        # Files go first: on a full disk, that is what makes room to record it.
        paths = [path for file in files for path in file.all_paths]
        if paths:  # Or they would return with their disk, as strangers.
            await self.require_disk()
        async with self._moving_files(model.name):
            if paths:
                await disk.run(self._erase, paths)
            await self.change(lambda session: session.exec(forget))

    @asynccontextmanager
    async def _moving_files(self, name: str) -> AsyncIterator[None]:
        """While the folder and the database disagree. Only this model's changes wait for it."""
        async with self._file_locks.setdefault(name_from(name), asyncio.Lock()):
            self._moves_begun += 1
            try:
                yield
            finally:
                self._moves_ended += 1

    @property
    def folder_version(self) -> int | None:
        """Changes with each install and removal, and is None during one."""
        return self._moves_ended if self._moves_ended == self._moves_begun else None

    def _erase(self, paths: Collection[Path]) -> None:
        for engine in ENGINES:
            engine.forget(paths)
        disk.remove(paths, self.folder)
        self._cache.forget(paths)

    def all_files(self) -> list[ModelFile]:
        local = (model for model in self.models.values() if not model.remote)
        return [file for model in local for file in (*model.files, *model.adapters.values())]

    def _orphans_among(self, earlier: list[ModelFile]) -> set[Path]:
        """Files that have been replaced. A damaged one that the owner copied in is left to them."""
        ours = {path for it in earlier if it.source or not it.problem for path in it.all_paths}
        return ours - {path for file in self.all_files() for path in file.all_paths}
