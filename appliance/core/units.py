"""Sizes and durations, as people read and type them."""

import math
import re

MB = 1_000_000

_MICROSECOND = dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 1e-6)  # As Go may spell it.
_SECONDS = {"ns": 1e-9, **_MICROSECOND, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_PART = rf"({_NUMBER})\s*({'|'.join(_SECONDS)})\s*"


def format_size(size: float) -> str:
    if size >= 1000 * MB:
        return f"{size / (1000 * MB):.1f} GB"
    if size >= MB:
        return f"{size / MB:.0f} MB"
    return f"{size / 1000:.0f} kB" if size >= 1000 else f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def format_lapse(seconds: float) -> str:
    """A measured time, where fractions of a second matter."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else format_duration(seconds)


def parse_duration(value: str | float) -> float:
    """Seconds in `90`, `5m` or `1h30m`. A negative duration means forever."""
    text = str(value).strip().lower()
    if text == "forever":
        return math.inf
    amount = re.sub("^[-+]", "", text)
    if re.fullmatch(rf"{_NUMBER}(e\+?\d+)?", amount):
        seconds = float(amount)
    elif re.fullmatch(f"(?:{_PART})+", amount):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PART, amount))
    else:
        raise ValueError("use seconds, a duration such as 5m or 1h30m, or -1 for forever")
    return math.inf if text.startswith("-") and seconds else seconds
