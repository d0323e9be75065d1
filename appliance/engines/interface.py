"""What an engine has to offer its worker, and what some offer besides."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from appliance.engines.priority import JobRank
from appliance.engines.protocol import (
    Accepted,
    CacheLimits,
    EngineOutput,
    Feed,
    Speak,
    Transcribe,
    Work,
)


class Engine(Protocol):
    """One loaded model, driven from one thread. Bad input raises a `RocklingError`."""

    @property
    def busy(self) -> bool: ...

    @property
    def ranks(self) -> Mapping[int, JobRank]:
        """Of all its jobs, with `work` up to date."""

    def tokenize(self, text: str, *, add_special: bool) -> list[int]: ...

    def detokenize(self, tokens: list[int]) -> str: ...

    def piece(self, token: int) -> bytes: ...

    def submit(self, command: Work) -> Accepted:
        """Only work of the task that `Load` named is submitted."""

    def cancel(self, job: int) -> None: ...

    def step(self) -> list[EngineOutput]:
        """Do a bounded amount of work on the submitted jobs."""


@runtime_checkable
class Streaming(Protocol):
    """An engine whose jobs get their input piece by piece. It has neither `submit` nor tokens."""

    def open(self, command: Transcribe | Speak) -> Accepted: ...

    def feed(self, command: Feed) -> None: ...


@runtime_checkable
class SelfDriven(Protocol):
    """An engine whose runtime goes on between steps, so that leaving them out is no pause."""

    computing: bool

    def rest(self) -> list[EngineOutput]:
        """Called in place of `step` during a pause. Stop computing as soon as that can be done."""


class Interrupts(Protocol):
    """What the daemon has said since a step began."""

    paused: bool

    def has_command(self) -> bool:
        """Other than a `Pause`, of which `paused` then tells."""

    def sit_out_pause(self) -> None:
        """Wait until it ends, or until a command comes."""


@runtime_checkable
class Interruptible(Protocol):
    """An engine that can halt in the middle of a step, or break it off."""

    def watch(self, interrupts: Interrupts) -> None: ...


@runtime_checkable
class HasPromptCache(Protocol):
    """What an engine with a prompt cache offers besides."""

    def allow(self, limits: CacheLimits) -> None: ...

    def settle(self) -> None:
        """It has had nothing to do for a while."""

    def forget(self) -> None: ...

    def close(self) -> None:
        """The process is about to end, and will be killed if this takes long."""
