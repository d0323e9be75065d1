"""An installed model, as the rest of the daemon sees it: a snapshot that never changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from appliance.engines.findings import VISION_SUFFIXES, Findings
from appliance.errors import ModelNotFoundError
from appliance.models.formats.sniffing import parts_of
from appliance.settings.model import DEFAULT_CONTEXT, ModelSettings
from appliance.store.tables import FileRow, ModelRow


@dataclass(frozen=True)
class ModelFile:
    path: Path
    companions: list[Path]
    size: int
    stamp: str
    missing: bool
    findings: Findings
    source: str | None
    load_advice: str | None
    scale: float

    @classmethod
    def of(cls, row: FileRow, folder: Path) -> "ModelFile":
        return cls(
            folder / row.path,
            [folder / companion for companion in row.companions],
            row.size,
            row.stamp,
            row.missing,
            msgspec.convert(row.findings, Findings),
            row.source,
            row.load_advice,
            row.scale,
        )

    @property
    def all_paths(self) -> list[Path]:
        return [*parts_of(self.path), *self.companions]

    @property
    def sees_images(self) -> bool:
        return any(path.suffix.lower() in VISION_SUFFIXES for path in self.companions)

    @property
    def problem(self) -> str | None:
        if self.missing:
            return (
                f"{self.path.name} is missing from the models folder. "
                "Put it back or pull it again; its settings are kept."
            )
        return self.findings.problem


@dataclass(frozen=True)
class Fallback:
    """`engine=auto` had to pass over a better engine."""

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
        cls, row: ModelRow, files: Iterable[FileRow], aliases: list[str], folder: Path
    ) -> "Model":
        loaded = [(file.adapter, ModelFile.of(file, folder)) for file in files]
        return cls(
            row.name,
            row.added,
            aliases,
            [file for adapter, file in loaded if not adapter],
            {adapter: file for adapter, file in loaded if adapter},
            row.settings,
            ModelSettings.of(row.settings),
            Fallback(row.working_engine, **(row.fallback or {})) if row.working_engine else None,
            row.active,
        )

    @property
    def main_file(self) -> ModelFile:
        """The file that listings describe the model by."""
        return min(self.files, key=lambda file: (bool(file.problem), not file.findings.parameters))

    @property
    def problem(self) -> str | None:
        return self.main_file.problem

    def context(self, file: ModelFile) -> int:
        wanted = self.settings.loading.context or DEFAULT_CONTEXT
        return min(wanted, file.findings.context_limit or wanted)

    def adapter(self, name: str) -> ModelFile:
        if name not in self.adapters:
            known = ", ".join(self.adapters) or "none"
            raise ModelNotFoundError(
                f"{self.name} has no adapter {name[:80]!r}; it has {known}. "
                f"Add one with: rockling adapter add {self.name} FILE",
                param="model",
            )
        return self.adapters[name]
