"""Keeping what the runtime remembers of earlier prompts useful, and never wrong.

The runtime holds one prompt, and saves a state only into a file and only during a run. So of the
prompt cache it uses the disk alone, and it saves a prompt as its start comes for the second time.
"""

from contextlib import suppress
from pathlib import Path

from appliance.core.errors import RocklingError
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.prompt_cache.folder import DiskEntry, erase
from appliance.engines.prompt_cache.prefix import Prefix
from appliance.engines.protocol import Adapter
from appliance.engines.rkllm.model import RkllmModel, Run

# Not every release is known to reuse what it holds, so a file wins unless it is this much shorter.
_TRUST_IN_A_FILE = 512


class RuntimeCache:
    def __init__(self, model: RkllmModel, cache: PromptCache) -> None:
        self.cache = cache
        self._model = model
        # The last prompt, or None if the KV cache holds something that must not be built on.
        self._held: Prefix | None = Prefix.of(None, [])
        self._adapter: Adapter | None = None
        self._loaded: DiskEntry | None = None
        self._can_save = True
        self._bytes_per_token = 0  # Known once a file has been written.

    def known(self, tokens: list[int], adapter: Adapter | None) -> int:
        """How many of them need not be read. Any thread may ask."""
        prompt = Prefix.of(adapter, tokens)
        return self.cache.best(prompt, self._in_runtime(prompt))[0]

    def forget(self) -> None:
        """The next run starts from nothing. Any thread may ask."""
        self.cache.forget()
        self._held = None

    def run_uncached(self, run: Run) -> None:
        """For vectors, which come out as noise otherwise, and images, whose tokens are alike."""
        self._clear()
        self._held = None
        self._model.run(run)

    def run(self, run: Run, adapter: Adapter | None, *, resumed: bool = False) -> None:
        """Generate, on top of as much of the prompt as has been read before."""
        if self._held is None or adapter != self._adapter or not self.cache.enabled:
            self._clear()
        prompt = Prefix.of(adapter, run.prompt if isinstance(run.prompt, list) else [])
        repeated = 0 if resumed else self.cache.note(prompt)
        size = self._bytes_per_token * len(prompt)
        run.save_to = self.cache.draft(prompt, size, repeated) if self._can_save else None
        self._choose_file(prompt, saving=bool(run.save_to))

        self._held, self._adapter = None, adapter
        self._model.run(run)
        if not (run.aborted or run.failed):  # What those leave behind is not documented.
            self._held = prompt
        if not (draft := run.save_to):
            return
        if run.has_output and (written := _size_of(draft)):
            self._bytes_per_token = written // len(prompt)
            self.cache.publish(draft, prompt, size, repeated)
            return
        cleared = not draft.exists()  # By the owner, which says nothing about the model.
        erase(draft)
        if not run.aborted:  # Recurrent models have no such files, and may refuse the whole run.
            if not run.has_output:
                run.failed = False
                self.run(run, adapter, resumed=True)
            self._can_save = cleared or not run.has_output

    def _in_runtime(self, prompt: Prefix) -> int:
        held = self._held
        return held.usable_for(prompt) if held is not None and self.cache.enabled else 0

    def _choose_file(self, prompt: Prefix, *, saving: bool) -> None:
        """Whether a state can be saved on top of a loaded file is not documented."""
        have = max(0, self._in_runtime(prompt) - _TRUST_IN_A_FILE)
        entry = None if saving else self.cache.best(prompt, have)[1]
        if entry is self._loaded:
            return
        self._release()
        if isinstance(entry, DiskEntry):
            self._loaded = entry if self.cache.load(entry, self._load) else None
            if not self._loaded:
                self._clear()

    def _load(self, state: Path) -> Path | None:
        with suppress(RocklingError):
            self._model.load_prompt(state)
            return state
        return None

    def _release(self) -> None:
        if self._loaded:
            self._loaded = None
            self._model.release_prompt()

    def _clear(self) -> None:
        self._release()
        self._model.clear()
        self._held = Prefix.of(None, [])


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0
