"""What is known of a saved state, and what it is worth. Memory and disk rank theirs alike."""

import math

from msgspec import Struct

from appliance.engines.prompt_cache.prefix import Prefix

# Fewer tokens are soon read again, and unrelated prompts often share as many.
WORTH_KEEPING = 128
# Two prompts count as the same one if they share this much.
MOSTLY = 3 / 4

# A voice prompt outlasts a weekend away.
_HALF_LIFE_SECONDS = 3 * 86400
# A document that is asked about ten times in a row is no more likely to be wanted tomorrow.
_SITTING_SECONDS = 600


class Demand(Struct, frozen=True):
    """How often something was wanted. Uses fade, and a burst of them counts as two."""

    uses: float
    last: float

    @property
    def rank(self) -> float:
        """When it will have faded to a single use. The lowest is dropped first."""
        return self.last + _HALF_LIFE_SECONDS * math.log2(self.uses)

    def again(self, now: float) -> "Demand":
        elapsed = max(0, now - self.last)  # It may have been stored by a clock that was ahead.
        faded = self.uses * 0.5 ** (elapsed / _HALF_LIFE_SECONDS)
        return Demand(max(2, faded + min(1, elapsed / _SITTING_SECONDS)), now)


class Entry(Struct, eq=False):
    prefix: Prefix
    size: int
    demand: Demand
    # How many of its first tokens more than one prompt has had. 0 for a one-off.
    repeated: int

    @property
    def core(self) -> Prefix:
        """The part for whose sake it is kept."""
        return self.prefix.start(self.repeated) if self.repeated else self.prefix

    def supersedes(self, other: "Entry") -> bool:
        core = other.core
        return bool(self.repeated) and self.prefix.usable_for(core) > max(
            0, len(core) - WORTH_KEEPING
        )


def rank(entry: Entry) -> float:
    return entry.demand.rank
