"""The clocks that decide a model's speed: each CPU cluster's, the NPU's and the memory's."""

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
        return read(self.governor_file) or None

    @property
    def governor_file(self) -> str:
        return self._file("governor")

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
        offered = read(self._file("available_governors"))
        return offered is None or FASTEST in offered.split()

    @property
    def writable(self) -> bool:
        return os.access(locate(self.governor_file), os.W_OK)

    def set_governor(self, governor: str) -> None:
        locate(self.governor_file).write_text(f"{governor}\n")

    @property
    def _is_cpu(self) -> bool:
        return self.folder.startswith(_POLICY)

    def _file(self, name: str) -> str:
        return f"{self.folder}/scaling_{name}" if self._is_cpu else f"{self.folder}/{name}"

    def _hertz(self, rate: int | None) -> int | None:
        return rate * 1000 if rate and self._is_cpu else rate or None


def domains() -> list[ClockDomain]:
    """A CPU cluster is named after its first core."""
    policies = matching(f"{_POLICY}*")
    return [
        *(ClockDomain(f"cpu{path.removeprefix(_POLICY)}", path) for path in policies),
        *(ClockDomain("npu", path) for path in matching("sys/class/devfreq/*.npu")[:1]),
        *(ClockDomain("memory", path) for path in matching("sys/class/devfreq/dmc")),
    ]
