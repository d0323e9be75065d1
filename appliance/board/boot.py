"""Which boot this is, and how long it has lasted."""

import time

from appliance.board.sysroot import read


def boot_id() -> str | None:
    return read("proc/sys/kernel/random/boot_id")


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # The monotonic clock stops during a suspend.
