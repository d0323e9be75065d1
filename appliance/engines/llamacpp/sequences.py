"""What the KV memory holds, and how a request gets the longest prefix that was ever computed.

A finished sequence stays where it is until the next request starts, since that is often its
continuation. Otherwise it moves to the prefix cache: left in the shared KV memory, it would slow
every other sequence's attention.
"""

import ctypes
from collections.abc import Collection
from dataclasses import dataclass, field

import llama_cpp as llama

from appliance.engines.llamacpp import cells
from appliance.engines.llamacpp.model import Model
from appliance.engines.prefix_cache import Prefix, PrefixCache
from appliance.engines.protocol import Adapter

# A few tokens are computed again about as fast as a state is saved and restored.
_WORTH_SAVING = 16


@dataclass(eq=False)
class Sequence:
    id: int
    tokens: list[int] = field(default_factory=list)
    adapter: Adapter | None = None
    in_use: bool = False
    # Of the next token. After an image, it may be less than the number of tokens.
    position: int = 0

    def extend(self, tokens: Collection[int]) -> None:
        self.tokens += tokens
        self.position += cells.positions(tokens)


class Sequences:
    def __init__(self, model: Model, count: int, cache: PrefixCache) -> None:
        self._context = model.context
        memory = llama.llama_get_memory(model.context)
        assert memory
        self._memory = memory
        self._cache = cache
        self._all = [Sequence(index) for index in range(count)]
        self._window: int = llama.llama_model_n_swa(model.handle)
        self._recurrent = llama.llama_model_is_recurrent(model.handle)
        self._recurrent |= llama.llama_model_is_hybrid(model.handle)

    @property
    def count(self) -> int:
        return len(self._all)

    @property
    def can_rewind(self) -> bool:
        return not self._recurrent

    def reusable(self, adapter: Adapter | None, wanted: list[int]) -> int:
        live = (self._prefix(other).usable_for(adapter, wanted) for other in self._all)
        return max(self._cache.best(adapter, wanted)[0], *live)

    def rewind(self, sequence: Sequence, length: int) -> None:
        """Take back the end of what the last step added."""
        if length < len(sequence.tokens):
            self._cut(sequence, length)

    def acquire(self, adapter: Adapter | None, wanted: list[int]) -> Sequence:
        """A sequence that already holds as much of the start of `wanted` as can be had."""
        live = {other: self._prefix(other).usable_for(adapter, wanted) for other in self._all}
        source = max(live, key=lambda other: (live[other], not other.in_use))
        shared = live[source]
        saved, prefix = self._cache.best(adapter, wanted)
        # Taken first, because saving other sequences may push it out of the cache.
        state = self._cache.use(prefix) if prefix and saved > shared else None

        continues = state is None and not source.in_use
        sequence = source if continues else next(s for s in self._all if not s.in_use)
        sequence.in_use = True
        self.evict_idle()
        self._save(sequence, keeping=shared if continues else 0)
        if prefix and state:
            self._restore(sequence, prefix, state)
        elif not continues:
            self._cut(sequence, 0)
            if shared:
                llama.llama_memory_seq_cp(self._memory, source.id, sequence.id, -1, -1)
                sequence.extend(source.tokens)
        self._cut(sequence, max(saved, shared))
        sequence.adapter = adapter
        return sequence

    def release(self, sequence: Sequence) -> None:
        sequence.in_use = False

    def discard(self, sequence: Sequence) -> None:
        """Release a sequence whose state cannot be trusted."""
        self._cut(sequence, 0)
        self.release(sequence)

    def evict_idle(self) -> None:
        for sequence in self._all:
            if sequence.tokens and not sequence.in_use:
                self._save(sequence)
                self._cut(sequence, 0)

    @property
    def cells_used(self) -> int:
        """An upper bound, since copies of a prefix share their cells."""
        return sum(len(sequence.tokens) for sequence in self._all)

    def _prefix(self, sequence: Sequence, *, once_saved: bool = False) -> Prefix:
        length = len(sequence.tokens)
        # A saved state keeps only what is inside the sliding window, and so does its restored copy.
        slid = self._window and (
            length > self._window
            if once_saved
            else llama.llama_memory_seq_pos_min(self._memory, sequence.id) > 0
        )
        floor = length if self._recurrent or slid else 0
        return Prefix(sequence.adapter, tuple(sequence.tokens), floor)

    def _save(self, sequence: Sequence, keeping: int = 0) -> None:
        if len(sequence.tokens) - keeping < _WORTH_SAVING:
            return
        size = llama.llama_state_seq_get_size(self._context, sequence.id)
        if state := self._cache.reserve(self._prefix(sequence, once_saved=True), size):
            buffer = (ctypes.c_uint8 * size).from_buffer(state)
            llama.llama_state_seq_get_data(self._context, buffer, size, sequence.id)

    def _restore(self, sequence: Sequence, prefix: Prefix, state: bytearray) -> None:
        self._cut(sequence, 0)
        buffer = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if llama.llama_state_seq_set_data(self._context, buffer, len(state), sequence.id):
            sequence.extend(prefix.tokens)

    def _cut(self, sequence: Sequence, length: int) -> None:
        length = min(length, len(sequence.tokens))
        position = cells.positions(sequence.tokens[:length])
        if llama.llama_memory_seq_rm(self._memory, sequence.id, position, -1):
            sequence.position = position
            del sequence.tokens[length:]
        elif length:
            self._cut(sequence, 0)
