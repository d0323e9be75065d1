"""An installed model, as the rest of the daemon sees it: a snapshot that never changes."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from appliance.core.errors import ModelNotFoundError
from appliance.engines.model_info import VISION_SUFFIXES, Kind, ModelInfo
from appliance.engines.protocol import Remote
from appliance.engines.tasks import EMBED, Task, role_of, task_of
from appliance.models.formats.filenames import parts_of
from appliance.models.names import normalise
from appliance.models.sources.address import address_of, key_of
from appliance.settings.model import DEFAULT_CONTEXT, ModelSettings
from appliance.store.tables import FileRow, ModelRow

_TEXT_SUFFIXES = (".json", ".jinja", ".txt")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    companions: list[Path]
    size: int
    stamp: str
    missing: bool
    info: ModelInfo
    # The key of its source, with the capitals that its server uses.
    spelled_source: str | None
    load_advice: str | None
    scale: float
    remote: Remote | None = None
    # Set while the whole disk is away.
    disk_problem: str | None = None

    @classmethod
    def of(cls, row: FileRow, folder: Path, disk_problem: str | None) -> "ModelFile":
        return cls(
            folder / row.path,
            [folder / companion for companion in row.companions],
            row.size,
            row.stamp,
            row.missing,
            msgspec.convert(row.findings, ModelInfo),
            row.source,
            row.load_advice,
            row.scale,
            disk_problem=disk_problem,
        )

    @classmethod
    def at(cls, remote: Remote) -> "ModelFile":
        """What stands for a remote model's file, so that listings and plans need no other case."""
        info = ModelInfo(
            format="remote",
            kind=remote.kind,
            context_limit=remote.context,
            dimensions=remote.dimensions,
        )
        stamp = f"{remote.url} {remote.model}"
        return cls(Path(), [], 0, stamp, False, info, None, None, 1.0, remote)

    @property
    def task(self) -> Task | None:
        return task_of(self.info.kind)

    @property
    def source(self) -> str | None:
        return self.spelled_source and key_of(self.spelled_source)

    @property
    def address(self) -> str | None:
        """What it can be pulled from."""
        source = self.spelled_source
        return address_of(source) if source and not source.startswith("import:") else None

    @property
    def pull_again(self) -> str | None:
        """Its address, if a download would mend it."""
        return self.address if self.problem and not self.disk_problem else None

    @property
    def all_paths(self) -> list[Path]:
        return [] if self.remote else [*parts_of(self.path), *self.companions]

    @property
    def weights(self) -> list[Path]:
        return [it for it in self.all_paths if it == self.path or it.suffix not in _TEXT_SUFFIXES]

    @property
    def sees_images(self) -> bool:
        if self.remote:
            return self.remote.sees_images
        return any(path.suffix.lower() in VISION_SUFFIXES for path in self.companions)

    @property
    def problem(self) -> str | None:
        if self.missing:
            return self.disk_problem or (
                f"{self.path.name} is missing from the models folder. "
                "Put it back or pull it again; its settings are kept."
            )
        return self.info.problem


@dataclass(frozen=True)
class Fallback:
    """`engine=auto` passes over a better engine, which has rejected the model's file."""

    engine: str
    reason: str
    # A digest of all that may have caused it. When that changes, the better one is tried again.
    circumstances: str


@dataclass(frozen=True)
class Model:
    name: str
    added: float
    aliases: list[str]
    # At most one of each format.
    files: list[ModelFile]
    adapters: dict[str, ModelFile]
    changed_settings: dict[str, object]
    settings: ModelSettings
    fallback: Fallback | None
    chosen: bool

    @classmethod
    def of(
        cls, row: ModelRow, files: list[tuple[str | None, ModelFile]], aliases: list[str]
    ) -> "Model":
        """Each of `files` comes with its name as an adapter, if it is one."""
        if row.remote:
            files = [*files, (None, ModelFile.at(msgspec.convert(row.remote, Remote)))]
        return cls(
            row.name,
            row.added,
            aliases,
            [file for adapter, file in files if not adapter],
            {adapter: file for adapter, file in files if adapter},
            row.settings,
            ModelSettings.of(row.settings),
            Fallback(row.working_engine, **(row.fallback or {})) if row.working_engine else None,
            row.active,
        )

    @property
    def main_file(self) -> ModelFile:
        """The file that listings describe the model by."""
        return min(self.files, key=lambda file: (bool(file.problem), not file.info.parameters))

    @property
    def usable_files(self) -> list[tuple[str | None, ModelFile]]:
        """Each with its name as an adapter, if it is one."""
        files = [*((None, file) for file in self.files), *self.adapters.items()]
        return [(adapter, file) for adapter, file in files if not file.problem]

    @property
    def problem(self) -> str | None:
        return self.main_file.problem

    @property
    def default_adapter(self) -> str:
        """For a request that names none. Empty if there is none."""
        return normalise(self.settings.replying.adapter)

    @property
    def adapter_problem(self) -> str | None:
        """Why that one cannot be used. A backup has its name, but not its file."""
        if (name := self.default_adapter) in self.adapters:
            return self.adapters[name].problem
        if not name:
            return None
        return (
            f"{self.name} is set to use the adapter {name!r}, which is not installed. Add it with "
            f"`rockling adapter add`, or go without: rockling set {self.name} adapter="
        )

    @property
    def remote(self) -> Remote | None:
        return self.main_file.remote

    @property
    def task(self) -> Task | None:
        return self.main_file.task

    @property
    def role(self) -> Kind:
        return role_of(self.main_file.info.kind)

    @property
    def template(self) -> str:
        return self.settings.replying.template or self.main_file.info.template or ""

    @property
    def chats(self) -> bool:
        kind = self.main_file.info.kind
        return kind == "chat" or (kind == "completion" and bool(self.template))

    def can_replace(self, other: "Model") -> bool:
        same_width = self.main_file.info.dimensions == other.main_file.info.dimensions
        return self.task is other.task and (same_width or self.task is not EMBED)

    def context(self, file: ModelFile) -> int:
        usual = (file.remote and file.remote.context) or DEFAULT_CONTEXT
        wanted = self.settings.loading.context or usual
        return min(wanted, file.info.context_limit or wanted)

    @property
    def listed_context(self) -> int | None:
        """None for a model that hears or speaks."""
        return self.context(self.main_file) if self.role == "chat" else None

    def adapter(self, name: str) -> ModelFile:
        if name not in self.adapters:
            known = ", ".join(self.adapters) or "none"
            raise ModelNotFoundError(
                f"{self.name} has no adapter {name[:80]!r}; it has {known}. "
                f"Add one with: rockling adapter add {self.name} FILE",
                param="model",
            )
        return self.adapters[name]
