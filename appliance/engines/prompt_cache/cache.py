"""One model's prompt cache, whichever engine runs it: what is kept, where, and what is given back.

A start that a second prompt has had is likely to come again. It is written to disk in the
background, and no one-off takes its place. One-offs reach the disk only as the model is unloaded.
"""

import math
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path

from appliance.engines.prompt_cache.disk import DiskCache, Result, writing
from appliance.engines.prompt_cache.entry import WORTH_KEEPING, Demand, Entry, rank
from appliance.engines.prompt_cache.folder import DiskEntry, erase
from appliance.engines.prompt_cache.index import Index
from appliance.engines.prompt_cache.memory import MemoryCache, MemoryEntry, State
from appliance.engines.prompt_cache.prefix import Prefix
from appliance.engines.prompt_cache.replies import ReplyHistory
from appliance.engines.prompt_cache.writer import DiskWriter
from appliance.engines.protocol import CacheLimits

_PROMPTS_REMEMBERED, _PROMPTS_RECORDED = 64, 16
# A file is read whole, which takes about as long as computing this share of its tokens.
_COST_OF_READING = 1 / 16
# To spare an SD card, replies that follow sooner wait for a later one, or for the unloading.
_SECONDS_BETWEEN_RECORDS = 600


class PromptCache:
    def __init__(self, capacity: int, model: Path, identity: object) -> None:
        """`identity` is whatever makes the model's states useless when it changes."""
        self.enabled = True
        self.memory = MemoryCache(capacity)
        self.history = ReplyHistory()
        self._has_new_replies = False
        self._replies_recorded = -math.inf
        self._model = model
        self._identity = identity
        self._disk: DiskCache | None = None
        self._writer = DiskWriter()
        self._recent: Index[Entry] = Index()  # Tokens alone, to know a start when it comes again.
        self._closing = False
        self._epoch = 0

    def allow(self, limits: CacheLimits) -> None:
        self.enabled, self._epoch = limits.enabled, limits.epoch
        if self._disk is None:
            self._disk = DiskCache(limits, self._model, self._identity, self._now)
            for prompt in self._disk.recent_prompts():
                self._recent.add(prompt)
            self.history = ReplyHistory(self._disk.replies() if self.enabled else ())
        self._disk.limits = limits

    def note(self, prompt: Prefix) -> int:
        """Count a request. Returns how much of its start has come before, if that is worth it."""
        self._writer.idle.clear()
        if not self.enabled or len(prompt) < WORTH_KEEPING:
            return 0
        disk, now = self._disk, self._now()
        sources = (self._recent, self.memory.index, disk)
        repeated = max(source.most_shared(prompt) for source in sources if source is not None)
        self._recent.add(Entry(prompt, 0, Demand(1, now), 0))
        if len(self._recent) > _PROMPTS_REMEMBERED:
            self._recent.discard(min(self._recent, key=rank))
        if repeated < WORTH_KEEPING:
            return 0
        if held := self.memory.index.credit(prompt.start(repeated), now):
            self._write(held)
        if disk:
            disk.credit(prompt.start(repeated), now)
            self._writer.later(disk.record_demand)
        return repeated

    def note_reply(self, prompt: list[int], reply: list[int]) -> None:
        if self.enabled and reply and len(prompt) >= WORTH_KEEPING:
            self.history.add(prompt, reply)
            self._has_new_replies = True

    def best(self, wanted: Prefix, have: int = 0) -> tuple[int, MemoryEntry | DiskEntry | None]:
        """The most of `wanted` that can be had, and its entry if that beats the caller's `have`."""
        length, held = self.memory.index.best(wanted)
        if self._disk and self.enabled:
            on_disk, filed = self._disk.best(wanted)
            if filed and on_disk > max(have, length) + _COST_OF_READING * len(filed.prefix):
                return on_disk, filed
        return (length, held) if length > have else (have, None)

    def fetch(self, wanted: Prefix, have: int = 0) -> tuple[Prefix, State] | None:
        """The state that gives the most of `wanted`, if one gives more than `have` tokens."""
        while entry := self.best(wanted, have)[1]:
            if isinstance(entry, MemoryEntry):
                if not entry.repeated:
                    entry.demand = Demand(1, self._now())
                return entry.prefix, memoryview(entry.state)
            if state := self.load(entry, _mapped):
                return entry.prefix, state
        return None

    def load(self, entry: DiskEntry, read: Callable[[Path], Result | None]) -> Result | None:
        """For a runtime that reads its files itself. `read` returns None if it refuses this one."""
        assert self._disk
        return self._disk.load(entry, read)

    def keeps(self, start: Prefix) -> bool:
        """Whether there is an entry for the sake of `start`, give or take a few words."""
        return any(
            entry.repeated and entry.prefix.usable_for(start) > len(start) - WORTH_KEEPING
            for entry in self._similar(start)
        )

    def save(
        self, prefix: Prefix, size: int, fill: Callable[[State], object], repeated: int = 0
    ) -> None:
        """Have `fill` write a state of `size` bytes, unless it is held already or not wanted."""
        entry = self._new_entry(prefix, size, repeated)
        if not self.enabled or self.memory.holds(entry):
            return
        if held := self.memory.admit(entry):
            fill(held.state)
            self._write(held)
        elif draft := self.draft(prefix, size, repeated):  # It may fit the disk, if not memory.
            with writing():
                with draft.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, size)
                    fill(mmap.mmap(file.fileno(), size))
                self.publish(draft, prefix, size, repeated)
                return
            erase(draft)

    def draft(
        self, prefix: Prefix, size: int, repeated: int, *, on_a_guess: bool = False
    ) -> Path | None:
        """For a runtime that writes its files itself: where to, if at all. `size` may be off.

        What is written `on_a_guess` that it will be needed has a one-off's share of the budget.
        """
        if self._disk and self.enabled and (repeated or self._closing or on_a_guess):
            entry = self._new_entry(prefix, size, repeated)
            return self._disk.draft_spare(entry) if on_a_guess else self._disk.draft(entry)
        return None

    def publish(self, draft: Path, prefix: Prefix, size: int, repeated: int) -> None:
        disk = self._disk
        assert disk
        filed = disk.publish(draft, self._new_entry(prefix, size, repeated))
        if filed and not self._closing:
            self._writer.later(lambda: disk.sync(filed))

    def settle(self) -> None:
        """The engine is idle until the next `note`, so writing can go at full speed."""
        self._writer.idle.set()
        if time.monotonic() > self._replies_recorded + _SECONDS_BETWEEN_RECORDS:
            self._record_replies()

    def forget(self) -> None:
        """The daemon deletes the files too, but it does not wait for those being written."""
        self._recent, self.history = Index(), ReplyHistory()
        for entry in self.memory.index:
            self.memory.drop(entry)
        if self._disk:
            self._writer.later(self._disk.forget)

    def close(self, save_the_rest: Callable[[], None] = lambda: None) -> None:
        """Write what the disk lacks, the most wanted first, since time may run out."""
        self._record_replies()
        self._writer.finish()
        self._closing = True
        if self._disk:
            self._disk.record_demand(slack=0)
            self._disk.record_recent_prompts(sorted(self._recent, key=rank)[-_PROMPTS_RECORDED:])
        save_the_rest()
        for entry in sorted(self.memory.index, key=rank, reverse=True):
            self._write(entry, one_off_too=True)
        self._writer.finish()

    def _record_replies(self) -> None:
        if (disk := self._disk) and self._has_new_replies:
            self._has_new_replies, self._replies_recorded = False, time.monotonic()
            # Read only then, since the owner may clear the cache meanwhile.
            self._writer.later(lambda: disk.record_replies(self.history.replies))

    def _now(self) -> float:
        return time.monotonic() + self._epoch

    def _write(self, entry: MemoryEntry, *, one_off_too: bool = False) -> None:
        if self._disk and (entry.repeated or one_off_too) and self._disk.lacks(entry):
            self._writer.write(self._disk, entry)

    def _new_entry(self, prefix: Prefix, size: int, repeated: int) -> Entry:
        """A new state of a known prompt is in as much demand as the earlier ones."""
        entry = Entry(prefix, size, Demand(2 if repeated else 1, self._now()), repeated)
        if repeated:
            entry.demand = max([entry, *self._similar(entry.core)], key=rank).demand
        return entry

    def _similar(self, start: Prefix) -> list[Entry]:
        on_disk = self._disk.similar(start) if self._disk else []
        return [*self.memory.index.similar(start), *on_disk]


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
