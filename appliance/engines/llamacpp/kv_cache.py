"""What the KV memory holds, and how a request gets the longest prefix that was ever computed.

A finished sequence stays where it is until the next request starts, since that is often its
continuation. Otherwise it moves to the prompt cache: left in the shared KV memory, it would slow
every other sequence's attention.

A recurrent state cannot be taken back, and nor can a saved one whose window has slid. Such models
get checkpoints on the way through a prompt, at the places where the next one may part from it.
"""

import ctypes
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import llama_cpp as llama

from appliance.engines.llamacpp import image_tokens
from appliance.engines.llamacpp.model import LlamaModel, is_recurrent
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.prompt_cache.entry import MOSTLY, Entry
from appliance.engines.prompt_cache.memory import State
from appliance.engines.prompt_cache.prefix import Prefix
from appliance.engines.protocol import Adapter, Load

# A few tokens are computed again about as fast as a state is saved and restored.
_WORTH_SAVING = 16


def identity(command: Load) -> object:
    """All that a saved state depends on, but for its tokens and adapter."""
    options = command.options
    # Whether `auto` comes to flash attention depends on the devices.
    layout = options.context, options.kv_type, options.flash_attention, options.gpu_layers
    projectors = filter(Path.exists, map(Path, command.companions))
    companions = [(file.name, file.stat().st_mtime_ns) for file in projectors]
    return command.stamp, llama.__version__, layout, companions


class CacheMarks(NamedTuple):
    """Places in a prompt that matter to the cache."""

    # Up to here, an earlier prompt was the same.
    repeated: int = 0
    checkpoints: tuple[int, ...] = ()


@dataclass(eq=False)
class Sequence:
    id: int
    tokens: list[int] = field(default_factory=list)
    adapter: Adapter | None = None
    marks: CacheMarks = field(default_factory=CacheMarks)
    in_use: bool = False
    # Of the next token. After an image, it may be less than the number of tokens.
    position: int = 0

    def extend(self, tokens: Collection[int]) -> None:
        self.tokens += tokens
        self.position += image_tokens.positions(tokens)

    def until_checkpoint(self, unread: list[int]) -> list[int]:
        ahead = (place - len(self.tokens) for place in self.marks.checkpoints)
        return unread[: min((count for count in ahead if count > 0), default=None)]


class KvCache:
    def __init__(self, model: LlamaModel, count: int, cache: PromptCache) -> None:
        self._context = model.context
        self._memory = llama.llama_get_memory(model.context)
        assert self._memory
        self._cache = cache
        self._all = [Sequence(index) for index in range(count)]
        self._window: int = llama.llama_model_n_swa(model.handle)
        self.count = count
        self.can_rewind = not is_recurrent(model.handle)

    @property
    def cells_used(self) -> int:
        """An upper bound, since copies of a prefix share their cells."""
        return sum(len(sequence.tokens) for sequence in self._all)

    def expect(
        self, adapter: Adapter | None, wanted: list[int], branch_points: Iterable[int]
    ) -> CacheMarks:
        """Count a new prompt. `branch_points` is read only for a model that needs checkpoints."""
        prompt = Prefix.of(adapter, wanted)
        repeated = self._cache.note(prompt)
        if self._rewinds_once_saved(len(wanted)) or not self._cache.enabled:
            return CacheMarks(repeated)
        places = {place for place in branch_points if place >= _WORTH_SAVING}
        nearest = max(self._cache.best(prompt)[0], 0, *(it for it in places if it <= repeated))
        # Where the template gives no sign, prompts show for themselves where they part.
        if repeated >= nearest + 2 * _WORTH_SAVING:
            places.add(repeated)
        return CacheMarks(repeated, tuple(places))

    def reusable(self, adapter: Adapter | None, wanted: list[int]) -> int:
        return self._best(Prefix.of(adapter, wanted))[0]

    def saved_length(self, adapter: Adapter | None, wanted: list[int]) -> int:
        """Of the state that `acquire` would restore, or 0."""
        entry = self._best(Prefix.of(adapter, wanted))[1]
        return len(entry.prefix) if entry else 0

    def rewind(self, sequence: Sequence, length: int) -> None:
        """Take back the end of what the last step added."""
        if length < len(sequence.tokens):
            self._truncate(sequence, length)

    def acquire(self, adapter: Adapter | None, wanted: list[int], marks: CacheMarks) -> Sequence:
        """A sequence that already holds as much of the start of `wanted` as can be had."""
        prompt = Prefix.of(adapter, wanted)
        shared, source = self._longest_live(prompt)
        # Taken first, because saving other sequences may push it out of the cache.
        saved = self._cache.fetch(prompt, shared)

        continues = saved is None and not source.in_use
        sequence = source if continues else next(s for s in self._all if not s.in_use)
        sequence.in_use = True
        self.evict_idle()
        self._evict(sequence, keeping=shared if continues else 0)
        if saved:
            self._restore(sequence, *saved)
            self._truncate(sequence, saved[0].usable_for(prompt))
        elif shared and not continues:
            llama.llama_memory_seq_cp(self._memory, source.id, sequence.id, -1, -1)
            sequence.extend(source.tokens)
            self._truncate(sequence, shared)
        sequence.adapter, sequence.marks = adapter, marks
        self.checkpoint(sequence)
        return sequence

    def checkpoint(self, sequence: Sequence) -> None:
        if len(sequence.tokens) in sequence.marks.checkpoints:
            self._save(sequence)

    def release(self, sequence: Sequence) -> None:
        sequence.in_use = False
        if not self._cache.enabled:
            self._truncate(sequence, 0)

    def discard(self, sequence: Sequence) -> None:
        """Release a sequence whose state cannot be trusted."""
        self._truncate(sequence, 0)
        self.release(sequence)

    def evict_idle(self) -> None:
        for sequence in self._all:
            if sequence.tokens and not sequence.in_use:
                self._evict(sequence, keeping=0)

    def save_all(self) -> None:
        """Bring the cache up to date. Sequences stay where they are, if they can."""
        for sequence in self._all:
            self._save(sequence)
            if not sequence.in_use:
                self._save_repeated_start(sequence)

    def forget(self) -> None:
        for sequence in self._all:
            if not sequence.in_use:
                self._truncate(sequence, 0)

    def _best(self, prompt: Prefix) -> tuple[int, Entry | None]:
        return self._cache.best(prompt, self._longest_live(prompt)[0])

    def _longest_live(self, prompt: Prefix) -> tuple[int, Sequence]:
        def usable(sequence: Sequence) -> int:
            # A restored sequence has only what was inside its sliding window.
            slid = self._window and llama.llama_memory_seq_pos_min(self._memory, sequence.id) > 0
            rewinds = self.can_rewind and not slid
            return Prefix.of(sequence.adapter, sequence.tokens, rewinds=rewinds).usable_for(prompt)

        matches = ((usable(sequence), sequence) for sequence in self._all)
        return max(matches, key=lambda match: (match[0], not match[1].in_use))

    def _rewinds_once_saved(self, length: int) -> bool:
        return self.can_rewind and not 0 < self._window < length

    def _evict(self, sequence: Sequence, keeping: int) -> None:
        """Cut a sequence short, and leave what it loses in the cache."""
        if len(sequence.tokens) - keeping >= _WORTH_SAVING:
            self._save(sequence)
        if keeping < MOSTLY * sequence.marks.repeated:
            self._save_repeated_start(sequence)
        self._truncate(sequence, keeping)

    def _save_repeated_start(self, sequence: Sequence) -> None:
        """Instructions that come again deserve a place that the document after them does not."""
        length, repeated = len(sequence.tokens), sequence.marks.repeated
        if (
            0 < repeated < MOSTLY * length
            and self._rewinds_once_saved(length)
            and not self._cache.keeps(Prefix.of(sequence.adapter, sequence.tokens[:repeated]))
        ):
            self._truncate(sequence, repeated)
            self._save(sequence)

    def _save(self, sequence: Sequence) -> None:
        length = len(sequence.tokens)
        if length < _WORTH_SAVING:
            return
        rewinds = self._rewinds_once_saved(length)
        repeated = min(sequence.marks.repeated, length)
        is_repeated = repeated >= (MOSTLY * length if rewinds else length)
        size = llama.llama_state_seq_get_size(self._context, sequence.id)

        def fill(state: State) -> None:
            llama.llama_state_seq_get_data(self._context, _native(state), size, sequence.id)

        prefix = Prefix.of(sequence.adapter, sequence.tokens, rewinds=rewinds)
        self._cache.save(prefix, size, fill, repeated if is_repeated else 0)

    def _restore(self, sequence: Sequence, prefix: Prefix, state: State) -> None:
        if llama.llama_state_seq_set_data(self._context, _native(state), len(state), sequence.id):
            sequence.extend(prefix.tokens)

    def _truncate(self, sequence: Sequence, length: int) -> None:
        length = min(length, len(sequence.tokens))
        position = image_tokens.positions(sequence.tokens[:length])
        if llama.llama_memory_seq_rm(self._memory, sequence.id, position, -1):
            sequence.position = position
            del sequence.tokens[length:]
        elif length:
            self._truncate(sequence, 0)


def _native(state: State) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(state)).from_buffer(state)
