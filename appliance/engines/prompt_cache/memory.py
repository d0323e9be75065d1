"""The states that one worker keeps in its own memory."""

import mmap
from contextlib import suppress

from appliance.engines.prompt_cache.entry import Demand, Entry, rank
from appliance.engines.prompt_cache.index import Index

State = bytearray | mmap.mmap | memoryview

_MADV_POPULATE_WRITE = 23  # Since Linux 5.14.
# Entries in more demand than a newcomer may keep this much of the room from it. The rest is for
# what has yet to prove itself: a new chat, or a document that has stepped aside.
_PROTECTED_SHARE = 3 / 4
# In tokens. Or each voice command would leave a whole state behind, until the memory is full.
_WORTH_A_COPY = 64


class MemoryEntry(Entry):
    # Emptied when the entry is dropped, which also stops its being written.
    state: State
    being_written: bool = False


class MemoryCache:
    def __init__(self, capacity: int) -> None:
        self.index: Index[MemoryEntry] = Index()
        self._capacity = capacity

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.index)

    def holds(self, entry: Entry) -> bool:
        """A state that has come twice needs an entry of its own, not a place in a longer one."""
        _, nearest = self.index.best(entry.prefix)
        others = self.index.similar(entry.core) if entry.repeated or not nearest else [nearest]
        return any(other.prefix.covers(entry.prefix) for other in others)

    def admit(self, entry: Entry) -> MemoryEntry | None:
        """Room for the state of `entry`, unless that would push out what is worth more."""
        if entry.size > self._capacity:
            return None
        spare = self._take_over(entry)
        victims, kept = sorted(self.index, key=rank), 0
        while (
            victims and rank(victims[-1]) > rank(entry) and kept < _PROTECTED_SHARE * self._capacity
        ):
            kept += victims.pop().size
        if kept + entry.size > self._capacity:
            return None
        excess = self.size + entry.size - self._capacity
        for victim in victims:
            if excess > 0:
                excess -= victim.size
                self.drop(victim)
        state = _allocate(entry.size, spare)
        held = MemoryEntry(entry.prefix, entry.size, entry.demand, entry.repeated, state)
        self.index.add(held)
        return held

    def drop(self, entry: MemoryEntry) -> None:
        self.index.discard(entry)
        entry.state = bytearray()

    def _take_over(self, entry: Entry) -> State | None:
        """An earlier copy of the same prompt is worth keeping only for its own ending.

        Returns the memory of one that was dropped.
        """
        spare = None
        for other in self.index.similar(entry.core):
            if entry.supersedes(other):
                other.demand, other.repeated = Demand(1, other.demand.last), 0
            if not other.repeated and _is_spare(other, beside=entry):
                spare = other.state
                self.drop(other)
        return spare


def _is_spare(copy: MemoryEntry, beside: Entry) -> bool:
    if beside.prefix.covers(copy.prefix):
        return True
    # Were its writing cut short, a prompt that comes often might never reach the disk.
    if not beside.repeated or not beside.prefix.rewinds or copy.being_written:
        return False
    return len(copy.prefix) - beside.prefix.shares(copy.prefix) < _WORTH_A_COPY


def _allocate(size: int, spare: State | None) -> State:
    """A request waits for this, and taking pages one fault at a time costs more than the copy."""
    if size < 2**20:
        return bytearray(size)
    if isinstance(spare, mmap.mmap):
        with suppress(BufferError, OSError):  # Whoever still reads a state holds a view of it.
            spare.resize(size)
            return spare
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    for advice in (mmap.MADV_HUGEPAGE, _MADV_POPULATE_WRITE):
        with suppress(OSError):
            pages.madvise(advice)
    return pages
