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
    # Known for a GGUF file that came with a checksum.
    sha256: str | None
    # What to pull, under the model's name, to mend it. None if it needs none, or was not pulled.
    pull_again: str | None


class AdapterView(Struct):
    name: str
    scale: float
    size: int
    problem: str | None
    # It serves the requests that name none.
    is_default: bool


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
    pinned: bool
    # The model of its `failover` that answers while it has a problem.
    answered_by: str | None
    # The models whose `failover` leads to it.
    stands_in_for: list[str]
    # Those of them that name it by an alias, under that alias.
    failover_aliases: dict[str, list[str]]
    # That of the file that keeps it from running.
    pull_again: str | None

    @property
    def shown_state(self) -> str:
        """Nobody watches the server of a remote model that is not loaded. Programs get `ready`."""
        return "unchecked" if self.remote and self.state == "ready" else self.state

    @property
    def trouble(self) -> str | None:
        if self.answered_by:
            return f"{self.problem} Meanwhile {self.answered_by} answers in its place."
        return self.problem


class StandInView(Struct):
    # As `failover` has it, which may be an alias.
    name: str
    # None if that names no model that could answer.
    model: str | None


class ModelDetails(ModelSummary):
    # None for a model that hears or speaks.
    context: int | None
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
    stand_ins: list[StandInView]
    # The models that `failover` could list beside those.
    possible_stand_ins: list[str]

    @property
    def shown_settings(self) -> list[str]:
        """With any that the owner has changed in vain, so that those can be set back."""
        shown = {*self.applicable_settings, *self.changed_settings}
        return [name for name in self.settings if name in shown]


class NamedModel(ModelDetails):
    """A model that has just been given a name."""

    # What the name meant until now, if that was another model.
    replaced: str | None


class LoadedView(Struct):
    name: str
    engine: str
    state: str
    pid: int | None
    memory: int
    context: int | None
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
    # A backup's settings wait for its model, and go if it is cancelled.
    restoring: bool

    @property
    def activity(self) -> str:
        """Before a conversion, a note tells why an attempt has failed."""
        return "retrying" if self.note and self.state in ("queued", "downloading") else self.state


class BlobView(Struct):
    # Whether it has been sent, or is a file of an installed model.
    held: bool
    # Where a hard link, made on the daemon's machine, counts as sending it.
    path: str


class CreatedView(Struct):
    name: str
    notices: list[str]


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
