"""The NPU as the kernel shows it. Reading the driver's `freq` would wake it, so nothing does."""

import re
from pathlib import PurePosixPath
from typing import Literal

from appliance.board.soc import runs_rkllm, soc
from appliance.board.sysroot import link_name, locate, matching, read

Driver = Literal["rknpu", "rocket"]

# Only root may enter debugfs, so a service is given the driver's folder here.
SHARED_FOLDER = "run/rockling/rknpu"
_FOLDERS = (SHARED_FOLDER, "proc/rknpu", "sys/kernel/debug/rknpu")
# The driver's source names the first. Ports of it to mainline kernels use the second.
_HEAPS = ("dev/rk_dma_heap/rk-dma-heap-cma", "dev/dma_heap/system")


def driver() -> Driver | None:
    """Rockchip's driver or mainline's. The kernel's version does not tell which."""
    if matching("sys/bus/platform/drivers/rocket/*.npu") or _bound("accel/accel*", "rocket"):
        return "rocket"
    if driver_version() or device_nodes():
        return "rknpu"
    described = (read(p) or "" for p in matching("proc/device-tree/npu@*/compatible"))
    if matching("dev/accel/accel*") and any("-rknn-core" in text for text in described):
        return "rocket"
    return None


def suits_rkllm() -> bool:
    return runs_rkllm(soc()) and driver() == "rknpu"


def driver_version() -> str | None:
    text = read("sys/module/rknpu/version") or _driver_file("version")
    match = re.search(r"[0-9]{1,4}(\.[0-9]{1,4})+", text)
    return match[0] if match else None


def driver_release() -> tuple[int, ...] | None:
    version = driver_version()
    return tuple(map(int, version.split("."))) if version else None


def guards_domains() -> bool | None:
    """Whether the driver lets a running job finish before it attaches another IOMMU domain."""
    release = driver_release()
    return release >= (0, 9, 8) if release else None


def load() -> list[int] | None:
    """A percentage for each core. Devfreq's `load` is no substitute: it always says 100."""
    text = _driver_file("load")
    shares = re.findall(r":\s*([0-9]{0,3})\s*%", text)  # Some builds print no digit for zero.
    return [int(share or 0) for share in shares] or None


def device_nodes() -> list[str]:
    """What the runtime opens: a render node, or in the DMA-heap build its own node and a heap."""
    if locate("dev/rknpu").exists():
        return ["dev/rknpu", *(node for heap in _HEAPS for node in matching(heap))]
    return [f"dev/dri/{name}" for name in _bound("drm/renderD*", "rknpu")]


def card_nodes() -> list[str]:
    """Whether the runtime opens these too is not documented."""
    return [f"dev/dri/{name}" for name in _bound("drm/card*", "rknpu")]


def _bound(devices: str, driver_name: str) -> list[str]:
    return [
        PurePosixPath(device).name
        for device in matching(f"sys/class/{devices}")
        if (link_name(f"{device}/device/driver") or "").lower() == driver_name
    ]


def _driver_file(name: str) -> str:
    return next(filter(None, (read(f"{folder}/{name}") for folder in _FOLDERS)), "")
