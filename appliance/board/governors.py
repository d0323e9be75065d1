"""The clocks that decide a model's speed: each CPU cluster's, the NPU's and the memory's.

A CPU cluster is raised by its floor, the lowest allowed rate. Leaving `ondemand` would discard the
tuning that Armbian gives it at boot, and only root could put that back. So a setting is either a
floor in kilohertz or a governor's name.
"""

import os
from dataclasses import dataclass

from appliance.board.sysroot import locate, matching, number, numbers, read

FASTEST = "performance"
# `userspace` holds a rate that the owner chose, and would not get it back.
_FIXED = (FASTEST, "userspace")
_POLICY = "sys/devices/system/cpu/cpufreq/policy"


@dataclass(frozen=True)
class ClockDomain:
    """Parts that share one clock. cpufreq and devfreq say the same things in different words."""

    name: str
    folder: str

    @property
    def governor(self) -> str | None:
        return read(self._file("governor")) or None

    @property
    def control_file(self) -> str:
        return self._file("min_freq" if self._by_floor else "governor")

    @property
    def setting(self) -> str | None:
        return read(self.control_file) or None

    @property
    def fastest_setting(self) -> str:
        return str((self.top_hertz or 0) // 1000) if self._by_floor else FASTEST

    @property
    def hertz(self) -> int | None:
        return self._hertz(number(self._file("cur_freq")))

    @property
    def top_hertz(self) -> int | None:
        if self._is_cpu:
            return self._hertz(number(f"{self.folder}/cpuinfo_max_freq"))
        return max(numbers(self._file("available_frequencies")), default=None)

    @property
    def fixed(self) -> bool:
        return self.governor in _FIXED

    @property
    def offers_fastest(self) -> bool:
        if self._by_floor:
            return bool(self.top_hertz)
        offered = read(self._file("available_governors"))
        return offered is None or FASTEST in offered.split()

    @property
    def writable(self) -> bool:
        return _may_write(self.control_file)

    def apply(self, setting: str) -> None:
        file = self._file("min_freq" if setting.isdigit() else "governor")
        locate(file).write_text(f"{setting}\n")

    def is_raised_from(self, setting: str) -> bool:
        if not setting.isdigit():
            return self.governor == FASTEST
        # The kernel shows a floor no higher than the ceiling, which heat may lower.
        return read(self._file("min_freq")) in (self.fastest_setting, read(self._file("max_freq")))

    @property
    def _by_floor(self) -> bool:
        """Unless the owner has granted only the governor's file, as earlier releases asked."""
        floor, governor = self._file("min_freq"), self._file("governor")
        return self._is_cpu and (_may_write(floor) or not _may_write(governor))

    @property
    def _is_cpu(self) -> bool:
        return self.folder.startswith(_POLICY)

    def _file(self, name: str) -> str:
        return f"{self.folder}/scaling_{name}" if self._is_cpu else f"{self.folder}/{name}"

    def _hertz(self, rate: int | None) -> int | None:
        return rate * 1000 if rate and self._is_cpu else rate or None


def _may_write(file: str) -> bool:
    return os.access(locate(file), os.W_OK)


def domains() -> list[ClockDomain]:
    """A CPU cluster is named after its first core."""
    policies = matching(f"{_POLICY}*")
    return [
        *(ClockDomain(f"cpu{path.removeprefix(_POLICY)}", path) for path in policies),
        *(ClockDomain("npu", path) for path in matching("sys/class/devfreq/*.npu")[:1]),
        *(ClockDomain("memory", path) for path in matching("sys/class/devfreq/dmc")),
    ]
