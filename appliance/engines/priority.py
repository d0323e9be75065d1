"""Whose turn it is: the least work first, weighted by priority, with ageing so nothing starves."""

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from appliance.settings.model import Priority

# A step of priority outweighs the difference between a voice command and a long document.
_WEIGHT: dict[Priority, float] = {"high": 1 / 256, "normal": 1, "low": 256}
# Writing a token takes about as long as reading this many.
_WRITING_COST = 4
_SHORT_REPLY = 16
# Work that has been overtaken for this long counts half.
_HALF_LIFE_SECONDS = 5.0
# Once it is ahead, it stays there for this share of the time for which it was overtaken, or this
# many seconds at most.
_TURN_SHARE, _LONGEST_TURN = 0.25, 10.0
# Work is not interrupted for work that is less by no more than this factor.
ALIKE = 2
_CHARACTERS_PER_TOKEN = 4


def tokens_in(texts: Iterable[str]) -> int:
    """A guess, for ranking what has not been tokenised yet."""
    return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN


def work_left(unread: int, written: int) -> int:
    """In prompt tokens. Nobody knows where a reply will end, but a long one tends to go on."""
    return unread + _WRITING_COST * (_SHORT_REPLY + written)


def awaited(priority: Priority) -> Priority:
    """For work that a person stands and waits for, unless the owner has said otherwise."""
    return "high" if priority == "normal" else priority


@dataclass(eq=False)
class JobRank:
    """A job's claim to the next turn. Its owner keeps `work` up to date.

    One engine's jobs are all on one model, so it counts tokens. Between models, they are seconds.
    """

    priority: Priority
    work: float
    arrival: float = field(default_factory=itertools.count().__next__)
    # The most that it has been while `pass_time` saw it served.
    peak: float = 0
    _aged: float = math.inf
    _seconds_owed: float = 0

    @property
    def weight(self) -> float:
        return _WEIGHT[self.priority]

    @property
    def size(self) -> float:
        return self.weight * self.work

    @property
    def score(self) -> float:
        """The lowest goes first."""
        return min(self.size, self._aged)

    def gives_way_to(self, other: "JobRank") -> bool:
        return self.score > ALIKE * other.score

    def had_turn(self) -> None:
        self._aged, self._seconds_owed = math.inf, 0

    def ran_for(self, seconds: float) -> None:
        self._seconds_owed -= seconds
        if self._seconds_owed <= 0:
            self.had_turn()

    def waited_for(self, other: "JobRank", seconds: float) -> None:
        """Only being overtaken ages a job, and only until it is ahead of what overtook it.

        The last lines of a document are little work, but they earn no place before what is short.
        """
        if other.arrival > self.arrival:
            aged = self.score * 0.5 ** (seconds / _HALF_LIFE_SECONDS)
            self._aged = min(self.score, max(aged, other.size / 2, other.peak / 2))
            self._seconds_owed = min(self._seconds_owed + _TURN_SHARE * seconds, _LONGEST_TURN)


def sort_key(rank: JobRank) -> tuple[float, float]:
    """A key that sorts the next in line first."""
    return rank.score, rank.arrival


def first_in_line(ranks: Iterable[JobRank]) -> JobRank:
    return min(ranks, key=sort_key)


def pass_time(queue: Iterable[JobRank], served: Collection[JobRank], seconds: float) -> None:
    age_oldest(queue, served, seconds)
    for rank in served:
        rank.peak = max(rank.peak, rank.size)
        rank.ran_for(seconds)


def age_oldest(queue: Iterable[JobRank], served: Collection[JobRank], seconds: float) -> None:
    """Only the oldest that waits ages, so a pile comes forward one by one and never as a whole."""
    waiting = (rank for rank in queue if rank not in served)
    if oldest := min(waiting, key=lambda rank: rank.arrival, default=None):
        later = [rank for rank in served if rank.arrival > oldest.arrival]
        if later:
            oldest.waited_for(min(later, key=lambda rank: rank.size), seconds)
