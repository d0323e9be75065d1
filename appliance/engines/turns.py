"""Whose turn it is: the least work first, weighted by priority, with ageing so nothing starves."""

from appliance.settings.model import Priority

# A step of priority outweighs the difference between a voice command and a long document.
_WEIGHT: dict[Priority, float] = {"high": 1 / 256, "normal": 1, "low": 256}
# Writing a token takes about as long as reading this many.
_WRITING_COST = 4
_SHORT_REPLY = 16
# Work that has had no turn for this long counts half.
_HALF_LIFE_SECONDS = 2.0


def work_left(unread: int, written: int) -> int:
    """In prompt tokens. Nobody knows where a reply will end, but a long one tends to go on."""
    return unread + _WRITING_COST * (_SHORT_REPLY + written)


def rank(priority: Priority, work: int, seconds_passed_over: float) -> float:
    """The lowest goes first."""
    return float(_WEIGHT[priority] * work * 0.5 ** (seconds_passed_over / _HALF_LIFE_SECONDS))
