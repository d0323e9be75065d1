"""How many tokens a step may take. Short work that arrives has to wait for the step to end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

STEP_SECONDS = 0.4
# Flash attention works on tiles of this many tokens, and takes a much slower way with fewer.
_TILE = 64
# That is worth a longer step, but not one that is longer than this.
_TILE_SECONDS = 1.5
_FEWEST = 16


class Pace:
    def __init__(self, most: int) -> None:
        self._most = most
        self.tokens = min(_TILE, most)

    @contextmanager
    def timing(self, tokens: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        if tokens == self.tokens:  # A smaller step says little about a full one.
            self.learn(tokens / max(time.monotonic() - began, 1e-6))

    def learn(self, tokens_per_second: float) -> None:
        tiles = int(tokens_per_second * STEP_SECONDS / _TILE)
        part = int(tokens_per_second * _TILE_SECONDS / _FEWEST) * _FEWEST
        self.tokens = min(max(tiles * _TILE, min(part, _TILE), _FEWEST), self._most)
