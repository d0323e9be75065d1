"""One model's states on disk. Whatever is wrong with a file or the disk only makes for a miss."""

import functools
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64, xxh3_64_hexdigest

from appliance.core.state_file import read_sealed, sync, write_sealed
from appliance.engines.prompt_cache.entry import WORTH_KEEPING, Entry, rank
from appliance.engines.prompt_cache.folder import (
    RECENT,
    REPLIES,
    CacheFolder,
    DiskEntry,
    entries_in,
    erase,
    erase_strays,
    recent_in,
)
from appliance.engines.prompt_cache.index import Index
from appliance.engines.prompt_cache.prefix import Prefix
from appliance.engines.prompt_cache.replies import EarlierReply
from appliance.engines.protocol import CacheLimits

Result = TypeVar("Result")

PIECE_BYTES = 2**20

_FORMAT = 1
# A state is written whole, so it has to add this share of itself to what the disk has already.
_WORTH_REWRITING = 1 / 8
_ONE_OFFS_SHARE_OF_BUDGET = 1 / 2
_RANK_SLACK_SECONDS = 12 * 3600


@contextmanager
def writing() -> Iterator[None]:
    """The cache can do without the disk, but the owner should hear of its trouble."""
    try:
        yield
    except FileNotFoundError:  # The owner has cleared the cache.
        pass
    except OSError as error:
        _complain_once(error.strerror)


@functools.cache
def _complain_once(reason: str | None) -> None:
    print(f"Cannot save a prompt to disk: {reason}.", flush=True)


class DiskCache:
    """The engine's thread and the writer's share it."""

    def __init__(
        self, limits: CacheLimits, model: Path, identity: object, clock: Callable[[], float]
    ) -> None:
        """`identity` is whatever makes the model's states useless when it changes."""
        self.limits = limits
        self._folder = CacheFolder(Path(limits.folder), clock)
        self._model = model
        self._place = self._folder.place_of(model)
        self._identity = xxh3_64_hexdigest(repr((_FORMAT, identity)).encode())
        self._index: Index[DiskEntry] = Index()
        self._lock = threading.RLock()
        self._recorded: dict[DiskEntry, float] = {}  # The rank that each entry's head shows.
        sound = {
            head: entry
            for head, entry in entries_in(self._place).items()
            if entry.identity == self._identity and not head.with_suffix(".trying").exists()
        }
        erase_strays(self._place, sound)
        for entry in sound.values():
            self._add(entry)

    def best(self, wanted: Prefix) -> tuple[int, DiskEntry | None]:
        with self._lock:
            while True:
                length, entry = self._index.best(wanted)
                if not entry or not self._has_gone(entry):
                    return length, entry
                self._drop(entry)

    def most_shared(self, wanted: Prefix) -> int:
        with self._lock:
            return self._index.most_shared(wanted)

    def similar(self, start: Prefix) -> list[DiskEntry]:
        with self._lock:
            return self._index.similar(start)

    def credit(self, start: Prefix, now: float) -> None:
        with self._lock:
            self._index.credit(start, now)

    def record_demand(self, slack: float = _RANK_SLACK_SECONDS) -> None:
        """Rewrite the heads that have fallen more than `slack` behind."""
        with self._lock:
            stale = [it for it, was in self._recorded.items() if abs(rank(it) - was) > slack]
            self._recorded |= {entry: rank(entry) for entry in stale}
        for entry in stale:
            with suppress(OSError), self._folder.locked():
                if self._may_write and not self._has_gone(entry):
                    write_sealed(self._path(entry, ".head"), entry)

    def load(self, entry: DiskEntry, read: Callable[[Path], Result | None]) -> Result | None:
        """Have an intact state read. One that is refused, or kills the process, is deleted."""
        state, sign, loaded = self._path(entry, ".state"), self._path(entry, ".trying"), None
        with suppress(OSError):
            if _checksum(state) == entry.checksum:
                with suppress(OSError):  # A disk that has turned read-only can still serve.
                    sign.touch(0o600)
                loaded = read(state)
                sign.unlink()
        if loaded is None:
            print("A saved prompt was damaged, and is computed again.", flush=True)
            self._drop(entry)
        return loaded

    def recent_prompts(self) -> list[Entry]:
        return recent_in(self._place)

    def record_recent_prompts(self, prompts: list[Entry]) -> None:
        if prompts and self._may_write:
            with suppress(OSError):
                self._folder.make(self._place)
                write_sealed(self._place / RECENT, prompts)

    def replies(self) -> list[EarlierReply]:
        saved = read_sealed(self._place / REPLIES, dict[str, list[EarlierReply]]) or {}
        return saved.get(self._identity, [])

    def record_replies(self, replies: list[EarlierReply]) -> None:
        if replies and self._may_write:
            with writing():
                self._folder.make(self._place)
                with self._folder.locked():
                    if self._folder.written_today() < self.limits.daily:
                        write_sealed(file := self._place / REPLIES, {self._identity: replies})
                        self._folder.charge(file.stat().st_size)

    def forget(self) -> None:
        self._folder.forget([self._model])

    def lacks(self, entry: Entry) -> bool:
        core = entry.core
        gain = len(core) - self.best(core)[0]
        return gain >= max(WORTH_KEEPING, _WORTH_REWRITING * len(entry.prefix))

    def draft(self, entry: Entry) -> Path | None:
        """A file to write the state into, if it is wanted and quota and budget allow."""
        share = 1 if entry.repeated else _ONE_OFFS_SHARE_OF_BUDGET
        return self.draft_spare(entry, share) if self.lacks(entry) else None

    def draft_spare(self, entry: Entry, share: float = _ONE_OFFS_SHARE_OF_BUDGET) -> Path | None:
        """The same, however little it adds, while no more than `share` of the budget is spent."""
        orphaned = entry.prefix.adapter and not Path(entry.prefix.adapter).exists()
        if orphaned or not self._may_write:
            return None
        with writing():
            self._folder.make(self._place)
            with self._folder.locked():
                spent = self._folder.written_today() + max(1, entry.size)
                if spent > share * self.limits.daily or not self._make_room(entry):
                    return None
                self._folder.charge(entry.size)
            draft = self._place / f"{secrets.token_hex(8)}.state"
            draft.touch(0o600)
            return draft
        return None

    def abandon(self, draft: Path, entry: Entry) -> None:
        """The budget gets back what was not written, or a busy hour would spend it on nothing."""
        with suppress(OSError), self._folder.locked():
            self._folder.charge(min(0, draft.stat().st_size - entry.size))
        erase(draft)

    def publish(self, draft: Path, entry: Entry, checksum: int | None = None) -> DiskEntry | None:
        """Make an entry of a finished draft, which may differ in size from what was expected."""
        with writing():
            name, size = draft.stem, draft.stat().st_size
            checksum = _checksum(draft) if checksum is None else checksum
            filed = DiskEntry(
                entry.prefix, size, entry.demand, entry.repeated, name, self._identity, checksum
            )
            with self._folder.locked():
                if size > entry.size:
                    self._folder.charge(size - entry.size)
                for other in filter(filed.supersedes, self.similar(filed.core)):
                    self._drop(other)
                if size and self._may_write and self._make_room(filed):
                    write_sealed(self._path(filed, ".head"), filed)
                    self._add(filed)
                    return filed
        erase(draft)
        return None

    def sync(self, entry: DiskEntry) -> None:
        """Until this has run, a power cut may leave the entry damaged, and so a miss."""
        for path in (self._path(entry, ".state"), self._path(entry, ".head"), self._place):
            with suppress(OSError):
                sync(path)

    @property
    def _may_write(self) -> bool:
        """A worker outlives the removal of its model by a moment."""
        return bool(self.limits.quota and self.limits.daily) and self._model.exists()

    def _make_room(self, entry: Entry) -> bool:
        surplus = self._folder.surplus(self.limits.quota, entry)
        if surplus is None or not self._folder.has_space_for(entry.size):
            return False
        for head in surplus:
            erase(head)
        with self._lock:
            for other in filter(self._has_gone, self._index):
                self._drop(other)
        return True

    def _add(self, entry: DiskEntry) -> None:
        with self._lock:
            self._index.add(entry)
            self._recorded[entry] = rank(entry)

    def _drop(self, entry: DiskEntry) -> None:
        with self._lock:
            self._index.discard(entry)
            self._recorded.pop(entry, None)
        erase(self._path(entry, ".head"))

    def _has_gone(self, entry: DiskEntry) -> bool:
        return not os.access(self._path(entry, ".head"), os.R_OK)

    def _path(self, entry: DiskEntry, suffix: str) -> Path:
        return self._place / f"{entry.name}{suffix}"


def _checksum(path: Path) -> int:
    digest, piece = xxh3_64(), memoryview(bytearray(PIECE_BYTES))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(piece):
            digest.update(piece[:size])
    return digest.intdigest()
