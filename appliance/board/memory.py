"""How much memory there is, within whatever control groups this process runs in."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import psutil

from appliance.board.sysroot import read

# By cgroup version: where it is mounted, its limits, its usage, and the part that is page cache.
_VERSION_2 = ("sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current", "")
_VERSION_1 = ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_")


class Memory(NamedTuple):
    total: int
    available: int


def memory() -> Memory:
    bounds = [_machine(), *_control_groups()]
    return Memory(min(b.total for b in bounds), min(b.available for b in bounds))


def swap() -> Memory | None:
    meminfo = read("proc/meminfo") or ""
    if "SwapTotal" not in meminfo:
        return None
    return Memory(*(_field(meminfo, name) * 1024 for name in ("SwapTotal", "SwapFree")))


def private_memory(pid: int) -> int:
    """What ending the process would add to `available`, which counts mapped files already."""
    try:
        usage = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return usage.rss - usage.shared


def _machine() -> Memory:
    if meminfo := read("proc/meminfo"):
        return Memory(*(_field(meminfo, name) * 1024 for name in ("MemTotal", "MemAvailable")))
    readings = psutil.virtual_memory()
    return Memory(readings.total, readings.available)


def _control_groups() -> Iterator[Memory]:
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
                    yield Memory(int(limit), max(0, int(limit) - used))


def _field(text: str, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0
