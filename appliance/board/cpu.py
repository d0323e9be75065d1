"""How busy each CPU core is."""

import re
import time

from appliance.board.sysroot import read

# The kernel counts in hundredths of a second, so a shorter window would be mostly rounding.
_SHORTEST_WINDOW = 0.5
_CORE = re.compile(r"^cpu[0-9]+((?: +[0-9]{1,20}){8})", re.MULTILINE)
_IDLE = slice(3, 5)  # Idle, and waiting for a disk.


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


def _ticks() -> list[tuple[int, int]]:
    """Busy and total time of each core."""
    cores = [list(map(int, times.split())) for times in _CORE.findall(read("proc/stat") or "")]
    return [(sum(times) - sum(times[_IDLE]), sum(times)) for times in cores]


def _shares(before: list[tuple[int, int]], after: list[tuple[int, int]]) -> list[float] | None:
    if not after or len(before) != len(after):  # A core was switched on or off.
        return None
    spans = [(new[0] - old[0], new[1] - old[1]) for old, new in zip(before, after, strict=True)]
    if any(total <= 0 for _, total in spans):
        return None
    return [round(100 * min(max(busy / total, 0), 1), 1) for busy, total in spans]
