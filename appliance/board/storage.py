"""The disk that holds a folder."""

import os
import re
from pathlib import Path

import psutil
from msgspec import Struct

from appliance.board.sysroot import read

_MMC_PARTITION = re.compile(r"/dev/(mmcblk[0-9]+)")
_ROOT_MOUNT = re.compile(r"^\d+ \d+ (\d+:\d+) / / ", re.MULTILINE)
_ESCAPE = re.compile(r"\\([0-7]{3})")


class Space(Struct):
    total: int
    available: int


class DiskSpace(Space):
    # Less than `total` without `available`, since a file system reserves some for root.
    used: int


def space(folder: Path) -> DiskSpace | None:
    try:
        usage = psutil.disk_usage(str(nearest_existing(folder)))
    except OSError:
        return None
    return DiskSpace(usage.total, usage.free, usage.used)


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def on_sd_card(folder: Path) -> bool:
    """eMMC has the same device names, and only its type tells it apart."""
    card = _MMC_PARTITION.match(_device(folder.resolve()))
    return card is not None and read(f"sys/block/{card[1]}/device/type") == "SD"


def _device(folder: Path) -> str:
    devices = {}  # A later mount hides an earlier one at the same place.
    for fields in map(str.split, (read("proc/mounts") or "").splitlines()):
        if len(fields) > 1:
            devices[Path(_ESCAPE.sub(lambda code: chr(int(code[1], 8)), fields[1]))] = fields[0]
    device = next((devices[path] for path in (folder, *folder.parents) if path in devices), "")
    if device == "/dev/root":  # Mounted by the kernel itself, without an initramfs.
        major_minor = _ROOT_MOUNT.search(read("proc/self/mountinfo") or "")
        event = major_minor and read(f"sys/dev/block/{major_minor[1]}/uevent")
        return "/dev/" + (event or "").partition("DEVNAME=")[2]
    return device
