"""The files that the runtime writes its states to: the prompt cache's, and some in memory."""

import ctypes
import time
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.prompt_cache.folder import DiskEntry, erase
from appliance.engines.prompt_cache.prefix import Prefix

# Fewer tokens are read sooner than a state is written and loaded.
WORTH_PARKING = 32
# A conversation that has paused for less than this is not pushed out by a single question.
_PATIENCE_SECONDS = 600
_MFD_CLOEXEC = 1


@dataclass(eq=False)
class State:
    """One that is about to be written, or that is parked in memory."""

    prefix: Prefix
    path: Path
    size: int
    repeated: int = 0
    # Keeps a file without a name alive. It goes with this object, or with the process.
    memory: FileIO | None = None
    is_conversation: bool = False
    made: float = field(default_factory=time.monotonic)

    @property
    def rank(self) -> float:
        return self.made + _PATIENCE_SECONDS * self.is_conversation

    def continues(self, earlier: "State") -> bool:
        """A state that cannot rewind may be the start of other conversations too."""
        is_near = self.prefix.shares(earlier.prefix) > len(earlier.prefix) - WORTH_PARKING
        return is_near and (self.prefix.rewinds or earlier.is_conversation)


class States:
    def __init__(self, cache: PromptCache, capacity: int, *, can_save: bool) -> None:
        self._cache = cache
        self._can_save = can_save
        self._capacity = capacity if can_save else 0
        self._parked: list[State] = []  # Replaced and never changed, since other threads read it.
        self._bytes_per_token = 0  # Known once a file has been written.

    def best(self, wanted: Prefix, have: int = 0) -> tuple[int, State | DiskEntry | None]:
        """The most of `wanted` that can be had, and its state if that beats `have`."""
        parked = max(self._parked, key=lambda it: it.prefix.usable_for(wanted), default=None)
        length = parked.prefix.usable_for(wanted) if parked else 0
        if length < have + WORTH_PARKING:
            length, parked = have, None
        length, filed = self._cache.best(wanted, length)
        return length, filed if isinstance(filed, DiskEntry) else parked

    def on_disk(self, prefix: Prefix, repeated: int, *, on_a_guess: bool = False) -> State | None:
        size = self._bytes_per_token * len(prefix)
        path = self._can_save and self._cache.draft(prefix, size, repeated, on_a_guess=on_a_guess)
        return State(prefix, path, size, repeated) if path else None

    def parking(self, prefix: Prefix, *, is_conversation: bool, needed: Prefix) -> State | None:
        """In memory, beside what serves `needed`. Only a conversation is worth the disk."""
        if state := self._in_memory(prefix, is_conversation, self.best(needed)[1]):
            return state
        return self.on_disk(prefix, len(prefix), on_a_guess=True) if is_conversation else None

    def keep(self, state: State) -> bool:
        """After its run. Whether the runtime has written it."""
        try:
            size = state.path.stat().st_size
        except OSError:  # The owner has cleared the cache, which says nothing about the runtime.
            return True
        if not size:
            return False
        self._bytes_per_token = size // len(state.prefix)
        if state.memory:
            state.size = size
            self._parked = self._making_room(state) or self._parked
        else:
            self._cache.publish(state.path, state.prefix, state.size, state.repeated)
        return True

    def discard(self, state: State, *, for_good: bool) -> None:
        """`for_good` if the runtime cannot write such files."""
        if not state.memory:
            erase(state.path)
            self._can_save &= not for_good
        elif for_good:
            self._capacity = 0

    def forget(self) -> None:
        self._parked = []

    def _in_memory(self, prefix: Prefix, is_conversation: bool, needed: object) -> State | None:
        if not (self._capacity and self._cache.enabled):
            return None
        # The package's Python is built without `os.memfd_create`.
        file = FileIO(ctypes.CDLL(None).memfd_create(b"prompt", _MFD_CLOEXEC))
        path, size = Path(f"/proc/self/fd/{file.fileno()}"), self._bytes_per_token * len(prefix)
        state = State(prefix, path, size, memory=file, is_conversation=is_conversation)
        if not (kept := self._making_room(state, needed)):
            return None
        self._parked = [it for it in kept if it is not state]
        return state

    def _making_room(self, state: State, needed: object = None) -> list[State] | None:
        """What would be parked with `state` among it, unless it is itself the first to go."""
        others = [it for it in self._parked if it is needed or not state.continues(it)]
        kept = sorted([*others, state], key=lambda it: (it is needed, it.rank))
        while sum(it.size for it in kept) > self._capacity:
            del kept[0]
        return kept if state in kept else None
