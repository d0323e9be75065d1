"""Writing to disk beside the engine, without taking its cores or its memory's bandwidth."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from xxhash import xxh3_64

from appliance.engines.prompt_cache.disk import PIECE_BYTES, DiskCache, writing
from appliance.engines.prompt_cache.entry import Entry
from appliance.engines.prompt_cache.memory import MemoryEntry

# A piece takes about a millisecond, so a model that is never idle loses under a hundredth.
_PAUSE_WHILE_BUSY_SECONDS = 0.25


class DiskWriter:
    def __init__(self) -> None:
        self.idle = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._queued: set[MemoryEntry] = set()
        self._hurried = False

    def later(self, work: Callable[[], object]) -> None:
        self._thread.submit(work)

    def write(self, disk: DiskCache, entry: MemoryEntry) -> None:
        if entry not in self._queued:
            self._queued.add(entry)
            # A later copy may take over its demand before it has been written.
            as_now = Entry(entry.prefix, entry.size, entry.demand, entry.repeated)
            self.later(lambda: self._write(disk, entry, as_now))

    def finish(self) -> None:
        """Write what is queued at full speed, and leave the syncing to the kernel."""
        self._hurried = True
        self.idle.set()
        self._thread.submit(lambda: None).result()
        self._hurried = False

    def _write(self, disk: DiskCache, held: MemoryEntry, entry: Entry) -> None:
        self.idle.wait(_PAUSE_WHILE_BUSY_SECONDS)
        self._queued.discard(held)
        held.being_written = True
        try:
            self._copy_out(disk, held, entry)
        finally:
            held.being_written = False

    def _copy_out(self, disk: DiskCache, held: MemoryEntry, entry: Entry) -> None:
        state, digest = memoryview(held.state), xxh3_64()
        if not state or not (draft := disk.draft(entry)):
            return
        with writing():
            with draft.open("r+b") as file:
                for start in range(0, len(state), PIECE_BYTES):
                    if not held.state:
                        break
                    file.write(piece := state[start : start + PIECE_BYTES])
                    digest.update(piece)
                    self.idle.wait(_PAUSE_WHILE_BUSY_SECONDS)
            if held.state and (filed := disk.publish(draft, entry, digest.intdigest())):
                if not self._hurried:
                    disk.sync(filed)
                return
        disk.abandon(draft, entry)
