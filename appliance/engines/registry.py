"""The engines that Rockling has, best first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from appliance.engines import llamacpp, rkllm
from appliance.engines.protocol import Ability
from appliance.engines.rkllm import runtimes, sharing
from appliance.errors import InvalidRequestError


@dataclass(frozen=True)
class EngineSpec:
    name: str
    formats: frozenset[str]
    # Imported by a worker, never by the daemon.
    module: str
    # Why it cannot run on this machine, or None if it can.
    obstacle: Callable[[], str | None]
    abilities: frozenset[Ability] = frozenset()
    # The libraries that `rockling engine install` has brought for it.
    libraries: Callable[[], list[str]] = list
    # Whether the worker with this process id has a device that workers share, or waits for it.
    turn_of: Callable[[int], sharing.Turn | None] = lambda _: None


ENGINES = [
    EngineSpec(
        "rkllm",
        frozenset({"rkllm"}),
        f"{rkllm.__name__}.loader",
        runtimes.obstacle,
        frozenset({"adapters"}),
        runtimes.names,
        sharing.turn_of,
    ),
    EngineSpec(
        "llamacpp",
        frozenset({"gguf"}),
        f"{llamacpp.__name__}.loader",
        llamacpp.obstacle,
        frozenset(get_args(Ability)),
    ),
]


def spec_of(name: str) -> EngineSpec:
    return next(spec for spec in ENGINES if spec.name == name)


def runnable_formats() -> frozenset[str]:
    return frozenset().union(*(spec.formats for spec in ENGINES if not spec.obstacle()))


def check_engine(name: str) -> None:
    names = ["auto", *(spec.name for spec in ENGINES)]
    if name not in names:
        raise InvalidRequestError(
            f"There is no engine {name[:80]!r}. Choose from: {', '.join(names)}.", param="engine"
        )
