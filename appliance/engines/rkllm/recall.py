"""Keeping what the runtime remembers of earlier prompts useful, and never wrong."""

from contextlib import suppress
from pathlib import Path

from appliance.engines.prefix_cache import common_length
from appliance.engines.protocol import Adapter
from appliance.engines.rkllm.model import Model, Run
from appliance.engines.rkllm.prompt_files import WORTH_A_FILE, PromptFiles
from appliance.errors import RocklingError


class Recall:
    def __init__(self, model: Model, files: PromptFiles) -> None:
        self._model = model
        self._files = files
        # The last prompt, or None if the KV cache holds something that must not be built on.
        self._held: list[int] | None = []
        self._adapter: Adapter | None = None
        self._loaded: Path | None = None
        self._can_save = True

    def known(self, tokens: list[int], adapter: Adapter | None) -> int:
        """How many of a prompt's tokens would not have to be read. Any thread may ask."""
        held = self._held if adapter == self._adapter else None
        return max(self._files.best(adapter, tokens)[0], common_length(held or [], tokens))

    def run_afresh(self, run: Run) -> None:
        """For vectors, which come out as noise otherwise, and images, whose tokens are alike."""
        self._forget()
        self._held = None
        self._model.run(run)

    def run(self, run: Run, adapter: Adapter | None) -> None:
        """Generate, on top of as much of the prompt as has been read before."""
        if self._held is None or adapter != self._adapter:
            self._forget()
        tokens = run.prompt if isinstance(run.prompt, list) else []
        covered, state = self._files.best(adapter, tokens)
        run.save_to = self._files.place_for(adapter, tokens, covered) if self._can_save else None
        in_memory = common_length(self._held or [], tokens)
        self._switch_to(None if run.save_to or in_memory > covered + WORTH_A_FILE else state)

        self._held, self._adapter = None, adapter
        self._model.run(run)
        if not (run.aborted or run.failed):  # What those leave behind is not documented.
            self._held = tokens
        if run.save_to:
            self._finish_saving(run, run.save_to, tokens)

    def _finish_saving(self, run: Run, state: Path, tokens: list[int]) -> None:
        if run.spoke and state.exists():
            self._files.publish(state, tokens)
            self._can_save = state.exists()  # Or it was too large, and would be again.
            return
        self._files.discard(state)
        if not run.aborted:  # Recurrent models have no such files, and may refuse the whole run.
            self._can_save = False
            if not run.spoke:
                run.failed = False
                self.run(run, self._adapter)

    def _switch_to(self, state: Path | None) -> None:
        if state == self._loaded:
            return
        if self._loaded:
            self._loaded = None
            self._model.release_prompt()
        if state:
            with suppress(RocklingError, OSError), self._files.trying(state):
                self._model.load_prompt(state)
                self._loaded = state
            if not self._loaded:
                self._files.discard(state)
                self._forget()

    def _forget(self) -> None:
        self._switch_to(None)
        self._model.clear()
        self._held = []
