"""Samples, and the statistics drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from bench.errors import BenchError


@dataclass(frozen=True)
class Figure:
    scenario: str
    unit: str
    meaning: str = ""
    # A round's samples are different cases, not repeats of one, so their median would hide a range.
    distinct_cases: bool = False

    @property
    def label(self) -> str:
        return f"{self.unit} {self.meaning}".strip()


@dataclass(frozen=True)
class Summary:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        return cls(median(samples), min(samples), max(samples))


@dataclass
class Series:
    """One figure of one server: the samples of each round, or why there are none to show."""

    rounds: list[list[float]] = field(default_factory=list)
    error: BenchError | None = None

    @property
    def summary(self) -> Summary | None:
        if self.error or not self.rounds:
            return None
        return Summary.of([sample for samples in self.rounds for sample in samples])


# For each figure, the series of each server.
Results = dict[Figure, dict[str, Series]]


def ratio(figure: Figure, ours: Series, theirs: Series) -> Summary | None:
    """Our speed, or our size, as a multiple of theirs.

    Taken round by round, so that a machine that slows down over a run slows both sides alike.
    """
    if not (ours.summary and theirs.summary):
        return None
    above, below = (theirs, ours) if figure.unit in ("ms", "s") else (ours, theirs)
    pairs = zip(above.rounds, below.rounds, strict=True)
    if figure.distinct_cases:
        return Summary.of([a / b for both in pairs for a, b in zip(*both, strict=True)])
    return Summary.of([median(top) / median(bottom) for top, bottom in pairs])
