"""What the owner's routes answer with, and what the command line reads."""

from msgspec import Struct

from appliance.board.readings import Readings
from appliance.core.errors import Failure
from appliance.engines.spec import EngineSpec


class FileView(Struct):
    path: str
    format: str
    size: int
    source: str | None
    problem: str | None
    companions: list[str]


class AdapterView(Struct):
    name: str
    scale: float
    size: int
    problem: str | None


class SpeedView(Struct):
    engine: str
    # Tokens a second.
    reading: float | None
    writing: float | None


class RemoteView(Struct):
    url: str
    model: str
    has_key: bool

    def __str__(self) -> str:
        return f"{self.model} at {self.url}"


class ModelSummary(Struct):
    name: str
    aliases: list[str]
    active: bool
    kind: str | None
    task: str | None
    architecture: str | None
    parameters: int | None
    quant: str | None
    size: int
    # The one that it is loaded on, or would be tried first.
    engine: str | None
    state: str
    problem: str | None
    # Why it does not run on the best engine that it has a file for.
    fallback: str | None
    added: float
    speeds: list[SpeedView]
    remote: RemoteView | None


class ModelDetails(ModelSummary):
    context: int
    context_limit: int | None
    memory: int | None
    files: list[FileView]
    adapters: list[AdapterView]
    settings: dict[str, object]
    changed_settings: list[str]
    # Those that mean something for its task and engines.
    applicable_settings: list[str]
    # What the owner should know about how it runs.
    notes: list[str]

    @property
    def shown_settings(self) -> list[str]:
        """With any that the owner has changed in vain, so that those can be set back."""
        shown = {*self.applicable_settings, *self.changed_settings}
        return [name for name in self.settings if name in shown]


class LoadedView(Struct):
    name: str
    engine: str
    state: str
    pid: int | None
    memory: int
    context: int
    requests: int
    pinned: bool
    # None if it stays.
    unloads_in: float | None
    # The other models that its worker answers for, in the same `memory`.
    shared_with: list[str]


class DownloadView(Struct):
    id: str
    name: str
    adapter: str | None
    source: str
    state: str
    # Which files were chosen, and why.
    reason: str | None
    note: str | None
    completed: int
    total: int | None
    speed: float
    seconds_left: float | None
    converted: float
    error: Failure | None


class EngineView(Struct):
    name: str
    formats: list[str]
    available: bool
    obstacle: str | None
    libraries: list[str] = []

    @classmethod
    def of(cls, spec: EngineSpec) -> "EngineView":
        obstacle = spec.unavailable_reason()
        return cls(spec.name, sorted(spec.formats), obstacle is None, obstacle, spec.libraries())


class ModelCacheView(Struct):
    name: str
    entries: int
    tokens: int
    size: int


class CacheView(Struct):
    enabled: bool
    folder: str
    # In bytes.
    size: int
    quota: int
    written_today: int
    daily_budget: int
    models: list[ModelCacheView]


class RequestCounts(Struct):
    running: int
    waiting: int


class StatusView(Readings):
    version: str
    requests: RequestCounts
