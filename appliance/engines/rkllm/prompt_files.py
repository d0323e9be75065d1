"""Prompts that the runtime has read, saved so that they outlast other prompts and a restart.

A file takes over 100 KB a token and storage is often an SD card, so a prompt is saved only once
its start has come twice. Each state has a second file with its tokens; without that it is unused.
"""

import os
import shutil
from array import array
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.engines.prefix_cache import common_length
from appliance.engines.rkllm.prompt_folder import folder, stem

WORTH_A_FILE = 256  # Tokens.
DISK_LIMIT = 2 * 2**30  # For all models together.
_RECENT_PROMPTS = 16


class PromptFiles:
    """Workers share the folder, and use it only while they have the NPU."""

    def __init__(self, model: Path, identity: Hashable) -> None:
        """`identity` is whatever else makes a state unusable when it changes."""
        self._folder = folder()
        self._model = model
        self._identity = identity
        self._recent: deque[tuple[Hashable, list[int]]] = deque(maxlen=_RECENT_PROMPTS)

    def best(self, variant: Hashable, tokens: list[int]) -> tuple[int, Path | None]:
        """The state that shares the longest start with `tokens`, if that is worth loading."""
        longest, state = WORTH_A_FILE - 1, None
        for listing in self._folder.glob(f"{self._stem(variant)}-*.tokens"):
            with suppress(OSError, ValueError):
                if (shared := common_length(array("i", listing.read_bytes()), tokens)) > longest:
                    longest, state = shared, listing.with_suffix(".state")
        return (longest, state) if state else (0, None)

    def place_for(self, variant: Hashable, tokens: list[int], covered: int) -> Path | None:
        """Where to save this prompt, if at all. A growing chat is saved each time it doubles."""
        earlier = (common_length(seen, tokens) for other, seen in self._recent if other == variant)
        repeated = max(earlier, default=0)
        self._recent.append((variant, tokens))
        if repeated >= 2 * covered + WORTH_A_FILE:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if shutil.disk_usage(self._folder).free > 2 * DISK_LIMIT:
                    return self._folder / f"{self._stem(variant, tokens)}.state"
        return None

    def publish(self, state: Path, tokens: list[int]) -> None:
        try:
            with state.open("rb") as file:
                os.fsync(file.fileno())
            state.with_suffix(".tokens").write_bytes(array("i", tokens))
            self._model.stat()  # It may have been removed during this reply.
            self._prune()
        except OSError:
            self.discard(state)

    def discard(self, state: Path) -> None:
        for suffix in (".tokens", ".trying", ".state"):
            with suppress(OSError):
                state.with_suffix(suffix).unlink()

    @contextmanager
    def trying(self, state: Path) -> Iterator[None]:
        """If the block fails, or the process dies in it, `state` is never offered again."""
        hidden = state.with_suffix(".tokens").rename(state.with_suffix(".trying"))
        yield
        hidden.rename(state.with_suffix(".tokens"))
        os.utime(state)

    def _prune(self) -> None:
        total = 0
        for state in sorted(self._folder.glob("*.state"), key=lambda path: -path.stat().st_mtime):
            size = state.stat().st_size
            if total + size > DISK_LIMIT or not state.with_suffix(".tokens").exists():
                self.discard(state)
            else:
                total += size

    def _stem(self, variant: Hashable, *details: object) -> str:
        return stem(self._model, (self._identity, variant), *details)
