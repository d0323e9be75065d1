"""How many tokens a step may take.

Short work that arrives has to wait for the step to end, but large steps read a fifth faster. So a
step that only reads prompts is a long one, which is aborted when a command comes.
"""

import math
import time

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
        self._most = most
        self._tokens_per_second = _TILE / STEP_SECONDS
        self._cooldown_until = -math.inf

    @property
    def may_take_long_step(self) -> bool:
        return time.monotonic() >= self._cooldown_until

    def tokens(self, *, long_step: bool = False) -> int:
        speed = self._tokens_per_second
        tiles = int(speed * (LONG_STEP_SECONDS if long_step else STEP_SECONDS) / _TILE)
        part = int(speed * _TILE_SECONDS / _FEWEST) * _FEWEST
        return min(max(tiles * _TILE, min(part, _TILE), _FEWEST), self._most)

    def learn(self, tokens: int, seconds: float) -> None:
        if tokens >= min(self.tokens(), _TILE):  # A smaller step says little about a full one.
            self._tokens_per_second = tokens / max(seconds, 1e-6)

    def abortable_seconds(self, tokens: int) -> float:
        """For how long after its start a long step is worth aborting."""
        return tokens / self._tokens_per_second - _NEARLY_DONE_SECONDS

    def note_abort(self) -> None:
        self._cooldown_until = time.monotonic() + _COOLDOWN_SECONDS
