"""Saved model states in memory, found by the tokens that they begin with."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    size = min(len(first), len(second))
    differences = np.flatnonzero(np.array(first[:size]) != np.array(second[:size]))
    return int(differences[0]) if differences.size else size


@dataclass(frozen=True, eq=False)
class Prefix:
    """Tokens that a model has read."""

    # Whatever besides the tokens shaped the state, such as an adapter.
    variant: Hashable
    tokens: Sequence[int]
    # The shortest length that the state can be taken back to. A recurrent state has only its own.
    floor: int = 0

    def usable_for(self, variant: Hashable, tokens: Sequence[int]) -> int:
        shared = common_length(self.tokens, tokens) if variant == self.variant else 0
        return shared if shared >= self.floor else 0

    def covers(self, other: "Prefix") -> bool:
        holds_all = self.usable_for(other.variant, other.tokens) == len(other.tokens)
        return holds_all and self.floor <= other.floor


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._states: dict[Prefix, bytearray] = {}  # The least recently used comes first.

    @property
    def size(self) -> int:
        return sum(map(len, self._states.values()))

    def best(self, variant: Hashable, tokens: Sequence[int]) -> tuple[int, Prefix | None]:
        matches = ((prefix.usable_for(variant, tokens), prefix) for prefix in self._states)
        return max(matches, key=lambda match: match[0], default=(0, None))

    def use(self, prefix: Prefix) -> bytearray:
        state = self._states[prefix] = self._states.pop(prefix)
        return state

    def reserve(self, prefix: Prefix, size: int) -> bytearray | None:
        """A buffer to save `prefix` into, or None if it is held already or can never fit."""
        if size > self._capacity or any(held.covers(prefix) for held in self._states):
            return None
        self._states = {k: state for k, state in self._states.items() if not prefix.covers(k)}
        while self.size + size > self._capacity:
            del self._states[next(iter(self._states))]
        state = self._states[prefix] = bytearray(size)
        return state
