"""One download: what was asked for, and how far it has got."""

import asyncio
import secrets
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from appliance.core.errors import Failure
from appliance.models.records import Preferences
from appliance.models.sources.file_list import FileList
from appliance.store.tables import DownloadRow

State = Literal["queued", "downloading", "converting", "paused", "done", "failed", "cancelled"]

_SPEED_WINDOW_SECONDS = 10


class DownloadSpec(Struct, frozen=True, kw_only=True):
    # Equal for all spellings of one source, and free of credentials.
    key: str
    # As typed, until the download has ended. None for an import, whose bytes the owner sends.
    source: str | None = None
    quant: str | None = None
    engine: str | None = None
    # Set when a checkpoint is not converted, and its engine is to hold it so.
    precision: str | None = None
    # Set when the file is to become this adapter of the model.
    adapter: str | None = None
    scale: float = 1.0
    # From a backup, for when the model has arrived.
    restored: Preferences | None = None

    @property
    def settings(self) -> dict[str, str]:
        chosen = {"engine": self.engine, "precision": self.precision}
        return {name: value for name, value in chosen.items() if value}


class Meter:
    """Bytes so far, and their recent speed."""

    def __init__(self) -> None:
        self.completed = 0
        self._samples: deque[tuple[float, int]] = deque()

    def update(self, completed: int) -> None:
        now = time.monotonic()
        if completed < self.completed:
            self._samples.clear()
        self.completed = completed
        if not self._samples or now - self._samples[-1][0] > 0.2:
            self._samples.append((now, completed))
        while now - self._samples[0][0] > _SPEED_WINDOW_SECONDS:
            self._samples.popleft()

    def skip_to(self, completed: int) -> None:
        """Bytes that were on disk already say nothing about speed."""
        self._samples.clear()
        self.update(completed)

    @property
    def speed(self) -> float:
        if not self._samples:
            return 0
        since, then = self._samples[0]
        return (self.completed - then) / max(time.monotonic() - since, 0.2)


@dataclass(eq=False)
class Download:
    name: str
    spec: DownloadSpec
    file_list: FileList | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    added: float = field(default_factory=time.time)
    state: State = "queued"
    failure: Failure | None = None

    meter: Meter = field(default_factory=Meter)
    # Why it is waiting to retry, or which stage of conversion it is in.
    note: str | None = None
    converted: float = 0
    task: asyncio.Task[None] | None = None

    @property
    def is_import(self) -> bool:
        return self.spec.source is None

    @property
    def under_way(self) -> bool:
        return self.state in ("queued", "downloading", "converting")

    @property
    def unfinished(self) -> bool:
        return self.state not in ("done", "cancelled")

    @property
    def urls(self) -> list[str]:
        return [file.url for file in self.file_list.files] if self.file_list else []

    @property
    def total(self) -> int | None:
        sizes = [file.size for file in self.file_list.files] if self.file_list else [None]
        return None if None in sizes else sum(filter(None, sizes))

    def tell(self, note: str) -> None:
        self.note = note

    @classmethod
    def of(cls, row: DownloadRow) -> "Download":
        return cls(
            row.name,
            msgspec.convert(row.order, DownloadSpec),
            msgspec.convert(row.offer, FileList | None),
            row.id,
            row.added,
            msgspec.convert(row.state, State),
            msgspec.convert(row.failure, Failure | None),
        )

    def row(self) -> DownloadRow:
        spec = self.spec
        if not self.unfinished and spec.source:
            spec = msgspec.structs.replace(spec, source=spec.key)  # A URL may hold a password.
        parts = {"order": spec, "offer": self.file_list, "failure": self.failure}
        return DownloadRow(
            id=self.id,
            added=self.added,
            state=self.state,
            name=self.name,
            **msgspec.to_builtins(parts),
        )
