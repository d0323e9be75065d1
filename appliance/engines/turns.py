"""Whose turn it is: the least work first, weighted by priority, with ageing so nothing starves."""

import itertools
import math
from dataclasses import dataclass, field

from appliance.settings.model import Priority

# A step of priority outweighs the difference between a voice command and a long document.
_WEIGHT: dict[Priority, float] = {"high": 1 / 256, "normal": 1, "low": 256}
# Writing a token takes about as long as reading this many.
_WRITING_COST = 4
_SHORT_REPLY = 16
# Work that has been overtaken for this long counts half.
_HALF_LIFE_SECONDS = 5.0


def work_left(unread: int, written: int) -> int:
    """In prompt tokens. Nobody knows where a reply will end, but a long one tends to go on."""
    return unread + _WRITING_COST * (_SHORT_REPLY + written)


@dataclass(eq=False)
class Standing:
    """A job's claim to the next turn. Its owner keeps `work` up to date."""

    priority: Priority
    work: float
    arrival: float = field(default_factory=itertools.count().__next__)
    _aged: float = math.inf

    @property
    def weight(self) -> float:
        return _WEIGHT[self.priority]

    @property
    def size(self) -> float:
        return self.weight * self.work

    @property
    def rank(self) -> float:
        """The lowest goes first."""
        return min(self.size, self._aged)

    def had_turn(self) -> None:
        self._aged = math.inf

    def waited_for(self, other: "Standing", seconds: float) -> None:
        """Only being overtaken ages a job, and only until it is ahead of what overtook it.

        So however long a pile of documents has been waiting, a voice command still goes first.
        """
        if other.arrival > self.arrival:
            aged = self.rank * 0.5 ** (seconds / _HALF_LIFE_SECONDS)
            self._aged = min(self.rank, max(aged, other.size / 2))
