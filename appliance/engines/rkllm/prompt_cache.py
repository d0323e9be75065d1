"""Keeping what the runtime remembers of earlier prompts useful, and never wrong.

The runtime remembers the last prompt alone. It saves a state only into a file, only during a run,
and only of that run's whole prompt. A file that is loaded takes the last prompt's place.
`rkllm_release_prompt_cache` would forget that prompt too, so it is never called.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from appliance.core.errors import RocklingError
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.prompt_cache.entry import MOSTLY, WORTH_KEEPING
from appliance.engines.prompt_cache.folder import DiskEntry
from appliance.engines.prompt_cache.prefix import Prefix
from appliance.engines.protocol import Adapter
from appliance.engines.rkllm.model import RkllmModel, Run
from appliance.engines.rkllm.states import WORTH_PARKING, State, States

# System text and tools of this many tokens are an app's, which will send them again.
_AN_APPS_START = 256
# Unless it puts a clock or a document there, so only the first few after a load are believed.
_NEW_STARTS = 4
# A voice command's tail is given up for the next command, which should not wait for a save.
_A_COMMANDS_TAIL = 512


class Landmarks(NamedTuple):
    """Where later prompts are likely to go another way, in tokens."""

    preamble: int = 0
    last_turn: int = 0
    # It has a reply in it already.
    is_conversation: bool = False


class _Held(NamedTuple):
    prompt: Prefix
    adapter: bytes | None = None
    is_conversation: bool = False


_NOTHING = _Held(Prefix.of(None, []))


class RuntimeCache:
    def __init__(
        self, model: RkllmModel, cache: PromptCache, states: States, *, rewinds: bool
    ) -> None:
        self.cache = cache
        self._model = model
        self._states = states
        self._rewinds = rewinds
        # Whether it builds on the last prompt by itself. Its own figures may show that it does not.
        self._remembers = rewinds
        # None if the KV cache holds something that must not be built on.
        self._held: _Held | None = _NOTHING
        self._new_starts = _NEW_STARTS

    def known(self, tokens: list[int], adapter: Adapter | None) -> int:
        """How many of them need not be read. Any thread may ask."""
        return self._best(Prefix.of(adapter, tokens))[0]

    def forget(self) -> None:
        """The next run starts from nothing. Any thread may ask."""
        self.cache.forget()
        self._states.forget()
        self._held = None

    def run_uncached(self, run: Run, *, is_rendered: bool = False) -> None:
        """For vectors, which come out as noise otherwise, and images, whose tokens are alike."""
        if self._park(_NOTHING.prompt, run):
            if is_rendered:  # Not before parking, since this empties the KV cache.
                self._model.disable_chat_template()
            self._model.clear()
            self._held = None
            self._model.run(run)

    def run(self, run: Run, adapter: Adapter | None, marks: Landmarks, *, resumed: bool) -> None:
        """Generate, on top of as much of the prompt as has been read before."""
        tokens = run.prompt if isinstance(run.prompt, list) else []
        prompt = Prefix.of(adapter, tokens, rewinds=self._rewinds)
        repeated = 0 if resumed else self.cache.note(prompt)
        if not self._park(prompt, run):
            return
        known, state = self._best(prompt)[0], None
        if self._remembers and not resumed:
            state = self._states.on_disk(prompt, repeated) or self._new_start(prompt, marks)
        elif not resumed:
            for checkpoint in self._checkpoints(prompt, repeated, marks):
                if not self._save(checkpoint, run.adapter, run):
                    return
        held = _Held(prompt, run.adapter, marks.is_conversation)
        loaded = self._restore(held)
        self._read(run, held, state, loaded=loaded)
        if (state or loaded) and not (run.has_output or run.aborted):  # It may refuse either.
            run.failed = False
            self._clear()
            self._read(run, held, None, loaded=False)
        if run.prompt_tokens_read is not None:  # 0 on a full hit, but the last token is read again.
            run.cached = max(0, min(known, len(prompt) - max(1, run.prompt_tokens_read)))

    def _in_runtime(self, prompt: Prefix) -> int:
        held = self._held
        return held.prompt.shares(prompt) if held and self._remembers and self.cache.enabled else 0

    def _best(self, prompt: Prefix) -> tuple[int, State | DiskEntry | None]:
        """A state that cannot rewind has to leave a token to read."""
        wanted = prompt if self._rewinds else prompt.start(max(0, len(prompt) - 1))
        return self._states.best(wanted, self._in_runtime(prompt))

    def _park(self, coming: Prefix, run: Run) -> bool:
        """Save the last prompt before another takes its place. Running it again reads nothing."""
        held = self._held
        if not (held and self._remembers and len(held.prompt) >= WORTH_KEEPING):
            return True
        length, shared = len(held.prompt), held.prompt.shares(coming)
        if shared > max(MOSTLY * length, length - _A_COMMANDS_TAIL):
            return True
        if length - self._states.best(held.prompt, shared)[0] < WORTH_PARKING:
            return True
        state = self._states.parking(
            held.prompt, is_conversation=held.is_conversation, needed=coming
        )
        return not state or self._save(state, held.adapter, run)

    def _new_start(self, prefix: Prefix, marks: Landmarks) -> State | None:
        unsaved = marks.preamble - self.cache.best(prefix)[0]
        if unsaved < max(_AN_APPS_START, (1 - MOSTLY) * marks.preamble) or not self._new_starts:
            return None
        self._new_starts -= 1
        return self._states.on_disk(prefix, 0, on_a_guess=True)

    def _checkpoints(self, prompt: Prefix, repeated: int, marks: Landmarks) -> Iterator[State]:
        """Starts that get a file to themselves. Each is judged once the one before is saved."""
        stops = {min(repeated, len(prompt) - 1), marks.preamble, marks.last_turn}
        for stop in sorted(stop for stop in stops if WORTH_KEEPING <= stop < len(prompt)):
            start, state = prompt.start(stop), None
            if stop <= repeated:
                state = self._states.on_disk(start, stop)
            elif stop == marks.preamble:
                state = self._new_start(start, marks)
            if not state and stop - self._states.best(start)[0] >= WORTH_KEEPING:
                goes_on = marks.is_conversation and stop == marks.last_turn
                state = self._states.parking(start, is_conversation=goes_on, needed=start)
            if state:
                yield state

    def _save(self, state: State, adapter: bytes | None, caller: Run) -> bool:
        """In a run of its own. False if that was aborted, which was meant for the caller's."""
        held, tokens = _Held(state.prefix, adapter), state.prefix.tokens
        run = Run(tokens, len(tokens), sampling=caller.sampling, adapter=adapter, only_reads=True)
        self._read(run, held, state, loaded=self._restore(held))
        caller.aborted = run.aborted
        return not run.aborted

    def _restore(self, wanted: _Held) -> bool:
        """Have the runtime hold as much of it as can be had. Whether that took a file."""
        held = self._held
        if not (held and held.adapter == wanted.adapter and self.cache.enabled):
            self._clear()
        if not (best := self._best(wanted.prompt)[1]):
            return False
        if self._load(best.path) if isinstance(best, State) else self.cache.load(best, self._load):
            return True
        self._clear()
        return False

    def _read(self, run: Run, wanted: _Held, state: State | None, *, loaded: bool) -> None:
        expected = 0 if loaded else self._in_runtime(wanted.prompt)
        run.save_to, self._held = state.path if state else None, None
        self._model.run(run)
        if not (run.aborted or run.failed or run.paused):  # What those leave is not documented.
            self._held = wanted
        if expected >= WORTH_KEEPING and run.prompt_tokens_read == len(wanted.prompt):
            print("The runtime does not reuse its last prompt, so files take its place.")
            self._remembers = False
        if state and not (run.has_output and self._states.keep(state)):
            is_excused = run.aborted or (loaded and not run.has_output)
            self._states.discard(state, for_good=not is_excused)

    def _load(self, state: Path) -> Path | None:
        with suppress(RocklingError):
            self._model.load_prompt(state)
            return state
        return None

    def _clear(self) -> None:
        self._model.clear()
        self._held = _NOTHING
