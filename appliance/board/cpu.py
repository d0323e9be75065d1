"""How busy each CPU core is."""

import os
import re
import time
from collections.abc import Container

from appliance.board.sysroot import read

# The kernel counts in hundredths of a second, so a shorter window would be mostly rounding.
_SHORTEST_WINDOW = 0.5
_CORE = re.compile(r"^cpu([0-9]{1,9})((?: +[0-9]{1,20}){8})", re.MULTILINE)
_IDLE = slice(3, 5)  # Idle, and waiting for a disk.
_PROGRAMS = slice(0, 3)  # User, niced and system time.


class CpuMeter:
    def __init__(self) -> None:
        self._since = time.monotonic()
        self._ticks = _ticks()
        self._load: list[float] | None = None

    def load(self) -> list[float] | None:
        """A percentage for each core, over the time since the previous reading."""
        if time.monotonic() - self._since >= _SHORTEST_WINDOW:
            before, self._ticks, self._since = self._ticks, _ticks(), time.monotonic()
            self._load = _shares(before, self._ticks)
        return self._load


def busy_seconds(cores: Container[int]) -> float:
    """For how long programs have run on these cores since the machine started."""
    ticks = sum(sum(times[_PROGRAMS]) for core, times in _times().items() if core in cores)
    return ticks / os.sysconf("SC_CLK_TCK")


def _times() -> dict[int, list[int]]:
    lines = _CORE.findall(read("proc/stat") or "")
    return {int(core): list(map(int, times.split())) for core, times in lines}


def _ticks() -> list[tuple[int, int]]:
    """Busy and total time of each core."""
    return [(sum(times) - sum(times[_IDLE]), sum(times)) for times in _times().values()]


def _shares(before: list[tuple[int, int]], after: list[tuple[int, int]]) -> list[float] | None:
    if not after or len(before) != len(after):  # A core was switched on or off.
        return None
    spans = [(new[0] - old[0], new[1] - old[1]) for old, new in zip(before, after, strict=True)]
    if any(total <= 0 for _, total in spans):
        return None
    return [round(100 * min(max(busy / total, 0), 1), 1) for busy, total in spans]
