"""Finding entries by their tokens, at a cost that does not grow with their number.

In sorted order, the key that shares the most with another is one of its two neighbours.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from itertools import takewhile
from typing import Generic, TypeVar

from appliance.engines.prompt_cache.entry import MOSTLY, Entry, rank
from appliance.engines.prompt_cache.prefix import Prefix

EntryType = TypeVar("EntryType", bound=Entry)


def _key(entry: Entry) -> bytes:
    return entry.prefix.key


class Index(Generic[EntryType]):
    def __init__(self) -> None:
        self._rewinding: list[EntryType] = []
        self._fixed: list[EntryType] = []

    def __iter__(self) -> Iterator[EntryType]:
        return iter(self._rewinding + self._fixed)

    def __len__(self) -> int:
        return len(self._rewinding) + len(self._fixed)

    def add(self, entry: EntryType) -> None:
        insort(self._rewinding if entry.prefix.rewinds else self._fixed, entry, key=_key)

    def discard(self, entry: EntryType) -> None:
        entries = self._rewinding if entry.prefix.rewinds else self._fixed
        if entry in entries:
            entries.remove(entry)

    def best(self, wanted: Prefix) -> tuple[int, EntryType | None]:
        """The entry that gives the most of `wanted`, and how many tokens that is."""
        found = [*_neighbours(self._rewinding, wanted), *self._longest_fixed(wanted)]
        matches = ((entry.prefix.usable_for(wanted), entry) for entry in found)
        return max(matches, key=lambda match: (match[0], -match[1].size), default=(0, None))

    def most_shared(self, wanted: Prefix) -> int:
        """With any entry, whether or not its state can be taken back that far."""
        found = _neighbours(self._rewinding, wanted) + _neighbours(self._fixed, wanted)
        return max((entry.prefix.shares(wanted) for entry in found), default=0)

    def similar(self, start: Prefix) -> list[EntryType]:
        """The entries that are kept for much the same tokens as `start`."""
        least = start.start(int(MOSTLY * len(start)))
        return [
            entry
            for entries in (self._rewinding, self._fixed)
            for entry in _beginning_with(entries, least)
            if entry.prefix.usable_for(start) >= MOSTLY * len(entry.core)
        ]

    def credit(self, start: Prefix, now: float) -> EntryType | None:
        """Count a repeat of `start` towards the entry that serves it best."""
        similar = self.similar(start)
        entry = max(similar, key=lambda it: (it.prefix.usable_for(start), rank(it)), default=None)
        if entry:
            entry.demand = entry.demand.again(now)
            entry.repeated = max(entry.repeated, entry.prefix.usable_for(start))
        return entry

    def _longest_fixed(self, wanted: Prefix) -> list[EntryType]:
        """If the key before `wanted` is no start of it, any that is must be a start of both."""
        while len(wanted) and (place := bisect_right(self._fixed, wanted.key, key=_key)):
            entry = self._fixed[place - 1]
            if (shared := entry.prefix.shares(wanted)) == len(entry.prefix) and shared:
                return [entry]
            wanted = wanted.start(shared)
        return []


def _neighbours(entries: list[EntryType], wanted: Prefix) -> list[EntryType]:
    place = bisect_left(entries, wanted.key, key=_key)
    return entries[max(0, place - 1) : place + 1]


def _beginning_with(entries: list[EntryType], start: Prefix) -> Iterator[EntryType]:
    places = range(bisect_left(entries, start.key, key=_key), len(entries))
    following = (entries[place] for place in places)
    return takewhile(lambda entry: entry.prefix.key.startswith(start.key), following)
