"""How much memory there is, within whatever control groups this process runs in."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import psutil

from appliance.board.storage import Space
from appliance.board.sysroot import read

# By cgroup version: where it is mounted, its limits, its usage, and the part that is page cache.
_VERSION_2 = ("sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current", "")
_VERSION_1 = ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_")


def memory() -> Space:
    bounds = [_machine(), *_control_groups()]
    return Space(min(b.total for b in bounds), min(b.available for b in bounds))


def swap() -> Space | None:
    meminfo = read("proc/meminfo") or ""
    if "SwapTotal" not in meminfo:
        return None
    return Space(*(_field(meminfo, name) * 1024 for name in ("SwapTotal", "SwapFree")))


def private_memory(pid: int) -> int:
    """What ending the process would add to `available`, which counts mapped files already."""
    try:
        usage = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return usage.rss - usage.shared


def _machine() -> Space:
    if meminfo := read("proc/meminfo"):
        return Space(*(_field(meminfo, name) * 1024 for name in ("MemTotal", "MemAvailable")))
    readings = psutil.virtual_memory()
    return Space(readings.total, readings.available)


def _control_groups() -> Iterator[Space]:
    for line in (read("proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limits, usage, prefix = _VERSION_1 if controllers else _VERSION_2
        for level in (PurePosixPath(group), *PurePosixPath(group).parents):
            folder = f"{mount}{level}"
            for limit in (read(f"{folder}/{name}") or "" for name in limits):
                if limit.isdigit():
                    stat = read(f"{folder}/memory.stat") or ""
                    cache = sum(_field(stat, f"{prefix}{k}_file") for k in ("active", "inactive"))
                    used = int(read(f"{folder}/{usage}") or 0) - cache
                    yield Space(int(limit), max(0, int(limit) - used))


def _field(text: str, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0
