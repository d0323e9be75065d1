"""The cache's folder, which the daemon and all workers share: its files, quota and write budget.

Each model file has a subfolder. An entry is NAME.state, as the engine wrote it, and NAME.head,
which describes and checksums it and appears last. Any of it may be deleted at any time.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from appliance.core.state_file import read_sealed, write_sealed
from appliance.core.units import MB
from appliance.engines.prompt_cache.entry import Entry, rank

# In a model's subfolder: the tokens of its last prompts, to know a repeat after an unload.
RECENT = "recent"
# And the tokens of its last replies, to draft from.
REPLIES = "replies"

_DAY_SECONDS = 86400
# Bounds what a worker reads as it starts and holds in its index, however small the states are.
_MOST_ENTRIES = 256
_LEFT_FREE = 1000 * MB


class DiskEntry(Entry):
    name: str
    # Stands for the model file, the engine's version and the KV layout.
    identity: str
    checksum: int


class _Ledger(msgspec.Struct):
    day: int
    written: int


def entries_in(place: Path) -> dict[Path, DiskEntry]:
    """By the path of their head."""
    heads = (
        (head, read_sealed(head, DiskEntry)) for head in _listing(place) if head.suffix == ".head"
    )
    return {head: entry for head, entry in heads if entry and entry.name == head.stem}


def recent_in(place: Path) -> list[Entry]:
    return read_sealed(place / RECENT, list[Entry]) or []


def erase(file: Path) -> None:
    """Delete the entry that `file` is a part of."""
    for suffix in (".head", ".state", ".new", ".trying"):
        with suppress(OSError):
            file.with_suffix(suffix).unlink()


def erase_strays(place: Path, entries: Collection[Path]) -> None:
    """Delete all but `entries`. Another process's work in progress would go too."""
    for file in _listing(place):
        if file.name not in (RECENT, REPLIES) and file.with_suffix(".head") not in entries:
            with suppress(OSError):
                file.unlink()


class CacheFolder:
    def __init__(self, root: Path, clock: Callable[[], float] = time.time) -> None:
        self.root = root
        self._clock = clock
        self._states = root / "states"
        self._ledger = root / "written"

    def place_of(self, model: Path) -> Path:
        return self._states / xxh3_64_hexdigest(bytes(model))

    def make(self, place: Path) -> None:
        for folder in (self.root, self._states, place):
            folder.mkdir(0o700, exist_ok=True)

    def forget(self, models: Collection[Path]) -> None:
        for model in models:
            shutil.rmtree(self.place_of(model), ignore_errors=True)

    def keep_only(self, models: Collection[Path]) -> None:
        for place in set(_listing(self._states)) - set(map(self.place_of, models)):
            shutil.rmtree(place, ignore_errors=True)

    def last_use(self) -> float:
        """Of anything here, or 0."""
        uses = (
            entry.demand.last
            for place in _listing(self._states)
            for entry in (*entries_in(place).values(), *recent_in(place))
        )
        return max(uses, default=0)

    def written_today(self) -> int:
        ledger = read_sealed(self._ledger, _Ledger)
        return ledger.written if ledger and ledger.day == self._today() else 0

    def charge(self, size: int) -> None:
        write_sealed(self._ledger, _Ledger(self._today(), max(0, self.written_today() + size)))

    def has_space_for(self, size: int) -> bool:
        return shutil.disk_usage(self.root).free > size + _LEFT_FREE

    def surplus(self, quota: int, newcomer: Entry | None = None) -> list[Path] | None:
        """The heads of the entries that have to go, or None if `newcomer` is worth less."""
        entries: dict[Path, DiskEntry] = {}
        for place in _listing(self._states):
            entries |= entries_in(place)
        size = sum(entry.size for entry in entries.values()) + (newcomer.size if newcomer else 0)
        count, going = len(entries) + bool(newcomer), []
        for head, entry in sorted(entries.items(), key=lambda item: rank(item[1])):
            if size <= quota and count <= _MOST_ENTRIES:
                break
            if newcomer and rank(entry) > rank(newcomer):
                return None
            going.append(head)
            size, count = size - entry.size, count - 1
        return going if size <= quota else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other processes and threads, while the quota or the budget is drawn on."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _today(self) -> int:
        return int(self._clock() // _DAY_SECONDS)


def _listing(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
