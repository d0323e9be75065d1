"""How an engine declares itself to the daemon, which never imports the engine proper."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from appliance.engines.libraries import Installer
from appliance.engines.model_info import ModelInfo
from appliance.engines.protocol import Ability, Load, Remote, TaskName
from appliance.settings.model import ModelSettings

Device = Literal["cpu", "npu"]


@dataclass(frozen=True)
class ModelFileInfo:
    """One of a model's files, as an engine is asked about it."""

    path: Path
    size: int
    info: ModelInfo
    sees_images: bool
    settings: ModelSettings
    remote: Remote | None = None


class LoadEstimate(NamedTuple):
    # With all that the worker depends on and no more, since a change reloads the model.
    load: Load
    # In bytes, beyond what any worker takes.
    memory: int
    # The part of `memory` that a driver holds, and that does not show as the process's own.
    device_memory: int = 0


@dataclass(frozen=True, kw_only=True)
class EngineSpec:
    name: str
    tasks: frozenset[TaskName]
    formats: frozenset[str]
    # The model's settings that it heeds. Of those for loading, it is given no others.
    settings: frozenset[str]
    # Has the `load` function. Imported by a worker, never by the daemon.
    module: str
    # For an engine that does not work in steps: `module` is then the whole worker process.
    own_worker: bool = False
    # Whether its worker's `malloc` asks the kernel for huge pages.
    huge_pages: bool = False
    # Why it cannot run on this machine, or None if it can.
    unavailable_reason: Callable[[], str | None]
    # Whether a model with these settings is to be tried on it at all.
    is_wanted: Callable[[ModelSettings], bool] = lambda _: True
    # What to do if its library turns out to be built for another processor.
    rebuild_advice: str = "Install Rockling again on this machine."
    # Completes a `Load`, given the machine's memory. Raises a `RocklingError` to pass.
    estimate: Callable[[Load, ModelFileInfo, int], LoadEstimate]
    # Roughly a model's parameters times the prompt tokens that a board reads with it in a second.
    weights_per_second: float
    # What its workers compete for. None if they compute on another machine.
    device: Device | None = "cpu"
    abilities: frozenset[Ability] = frozenset()
    sees_images: bool = True
    # Whether a job's rank follows the reading of its prompt, which other engines do in one go.
    tells_progress: bool = False
    # Whether the other machines that a model depends on can be reached.
    is_reachable: Callable[[Load], Awaitable[bool]] | None = None
    # What the owner should know about how a file runs.
    notes: Callable[[ModelFileInfo], list[str]] = lambda _: []
    # Deletes what it has made from files that are about to be removed.
    forget: Callable[[Collection[Path]], None] = lambda _: None
    # By the name that `rockling engine install` takes, and the libraries that they have brought.
    installers: Mapping[str, Installer] = field(default_factory=dict)
    libraries: Callable[[], list[str]] = list
    # Whether the worker with this process id has a device that workers share, or waits for it.
    device_state: Callable[[int], Literal["waiting", "working"] | None] = lambda _: None
