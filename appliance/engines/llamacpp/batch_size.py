"""How many tokens a step may take.

Short work that arrives has to wait for the step to end, but large steps read a fifth faster. So a
step that only reads prompts is a long one, which is aborted when a command comes.
"""

import math
import time
from collections.abc import Callable

STEP_SECONDS, LONG_STEP_SECONDS = 0.4, 2.0
# An aborted step is lost, so for this long afterwards there are only short ones.
_COOLDOWN_SECONDS = 5.0
_NEARLY_DONE_SECONDS = 0.2
# Flash attention works on tiles of this many tokens, and takes a much slower way with fewer.
_TILE = 64
# That is worth a longer step, but not one that is longer than this.
_TILE_SECONDS = 1.5
_FEWEST = 16


class BatchSizer:
    def __init__(self, most: int) -> None:
        self.has_commands: Callable[[], bool] | None = None
        self._most = most
        self._tokens_per_second = _TILE / STEP_SECONDS
        self._cooldown_until = -math.inf

    @property
    def may_take_long_step(self) -> bool:
        return self.has_commands is not None and time.monotonic() >= self._cooldown_until

    def tokens(self, *, long_step: bool = False) -> int:
        speed = self._tokens_per_second
        tiles = int(speed * (LONG_STEP_SECONDS if long_step else STEP_SECONDS) / _TILE)
        part = int(speed * _TILE_SECONDS / _FEWEST) * _FEWEST
        return min(max(tiles * _TILE, min(part, _TILE), _FEWEST), self._most)

    def learn(self, tokens: int, seconds: float) -> None:
        if tokens >= min(self.tokens(), _TILE):  # A smaller step says little about a full one.
            self._tokens_per_second = tokens / max(seconds, 1e-6)

    def long_step(self, tokens: int) -> Callable[[], bool]:
        """Begin one. The result says whether to abort it now."""
        has_commands = self.has_commands
        assert has_commands
        deadline = time.monotonic() + tokens / self._tokens_per_second - _NEARLY_DONE_SECONDS
        return lambda: time.monotonic() < deadline and has_commands()

    def note_abort(self) -> None:
        self._cooldown_until = time.monotonic() + _COOLDOWN_SECONDS
