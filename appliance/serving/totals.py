"""What the ended requests add up to, for each model. Plain numbers, which cost nothing idle."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from appliance.core.events import Usage

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


@dataclass
class Timings:
    # One for each bound in SECONDS, and one for all that is slower.
    counts: list[int] = field(default_factory=lambda: [0] * (len(SECONDS) + 1))
    seconds: float = 0

    def add(self, seconds: float | None) -> None:
        if seconds is not None:
            self.counts[bisect_left(SECONDS, seconds)] += 1
            self.seconds += seconds


@dataclass
class Totals:
    outcomes: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)
    cache_hits: int = 0
    wait: Timings = field(default_factory=Timings)
    first_token: Timings = field(default_factory=Timings)
    duration: Timings = field(default_factory=Timings)

    def add_usage(self, usage: Usage) -> None:
        self.usage.prompt_tokens += usage.prompt_tokens
        self.usage.cached_tokens += usage.cached_tokens
        self.usage.completion_tokens += usage.completion_tokens
        self.cache_hits += usage.cached_tokens > 0
