"""The checks of what RKLLM needs: the driver, its device, and Rockchip's runtime."""

import os
import resource
from contextlib import suppress

from appliance.board import npu
from appliance.board.findings import CheckContext, Level, Verdict
from appliance.board.soc import runs_rkllm, soc
from appliance.board.sysroot import locate
from appliance.core.errors import RocklingError

_VENDOR_KERNEL = (
    "Boot a kernel with Rockchip's rknpu driver 0.9.8, such as Armbian's `vendor` kernel."
)
_ONLY_THE_CPU = "Only GGUF models run, on the CPU."
_OLDEST_SOUND_DRIVER = (0, 9, 7)
_ONE_MODEL = (
    "Before 0.9.8, freeing one model's memory can break another's running job, so Rockling loads "
    "one NPU model at a time."
)
_INSTALL = "Run: rockling engine install rkllm"
# What Rockchip's own server sets.
_ENOUGH_FILES = 102_400


def check_npu_driver(context: CheckContext) -> Verdict:
    """RKLLM needs a chip that it supports, and Rockchip's own driver. A back end may not."""
    chip = soc()
    if chip is None:
        return Verdict("ok", "This machine has no Rockchip NPU, so models run on the CPU.")
    if not runs_rkllm(chip):
        return Verdict(
            "ok", f"RKLLM does not support the {chip.upper()}, so models run on the CPU."
        )
    driver = npu.driver()
    if driver == "rknpu":
        return Verdict("ok", f"The {chip.upper()}'s NPU has Rockchip's driver.")
    if driver is None:
        return Verdict("failure", f"The NPU has no driver. {_ONLY_THE_CPU}", _VENDOR_KERNEL)
    mainline = "The NPU has the mainline `rocket` driver, which RKLLM cannot use."
    if context.has_back_end:
        return Verdict("ok", f"{mainline} A GGUF model can, if its `backend` setting says so.")
    remedy = f"{_VENDOR_KERNEL} Or add a back end for GGUF models: rockling engine install ggml"
    return Verdict("failure", f"{mainline} {_ONLY_THE_CPU}", remedy)


def check_npu_version(_: CheckContext) -> Verdict | None:
    """Old drivers fail to load large models, however much memory is free."""
    if not npu.suits_rkllm():
        return None
    version, release = npu.driver_version(), npu.driver_release()
    if release is None:
        remedy = "It should be 0.9.8. To see it: sudo cat /sys/kernel/debug/rknpu/version"
        return Verdict("warning", "The NPU driver's version cannot be read.", remedy)
    if npu.guards_domains():
        return Verdict("ok", f"The NPU driver is {version}.")
    if release >= _OLDEST_SOUND_DRIVER:
        message = f"The NPU driver is {version}. {_ONE_MODEL}"
        return Verdict("warning", message, _VENDOR_KERNEL)
    message = f"The NPU driver is {version}, which fails to load models of 3 GB and more."
    return Verdict("failure", f"{message} {_ONE_MODEL}", _VENDOR_KERNEL)


def check_npu_access(_: CheckContext) -> Verdict | None:
    """The runtime opens the NPU's device with this process's rights."""
    if not npu.suits_rkllm():
        return None
    nodes = npu.device_nodes()
    if not nodes:
        message = "The NPU driver is loaded, but has made no device."
        return Verdict("failure", message, "See why: sudo dmesg | grep -i rknpu")
    return (
        _access_problem(nodes, "failure")
        or _access_problem(npu.card_nodes(), "warning")
        or Verdict("ok", f"Rockling may open /{nodes[0]}.")
    )


def _access_problem(nodes: list[str], level: Level) -> Verdict | None:
    for node in nodes:
        if not locate(node).exists():
            remedy = "Pass it into the container, or turn off PrivateDevices for the service."
            return Verdict(level, f"The NPU's device /{node} is hidden from Rockling.", remedy)
        if not os.access(locate(node), os.R_OK | os.W_OK):
            return Verdict(level, f"Rockling may not open /{node}.", _access_remedy(node))
    return None


def _access_remedy(node: str) -> str:
    remedy = "Add Rockling's user to two groups, and restart: sudo usermod -aG render,video USER"
    with suppress(OSError):
        if locate(node).stat().st_mode & 0o060 != 0o060:
            return f'Give it GROUP="render", MODE="0660" in a udev rule. {remedy}'
    return remedy


def check_npu_runtime(context: CheckContext) -> Verdict | None:
    """Rockchip's library is installed apart from Rockling."""
    try:
        versions = context.runtimes()
    except RocklingError as error:
        return Verdict("failure", "The RKLLM runtime cannot be used.", error.message)
    if versions:
        return Verdict("ok", f"The RKLLM runtime is installed: {', '.join(versions)}.")
    if npu.suits_rkllm():
        return Verdict("warning", "The RKLLM runtime is not installed, so the NPU idles.", _INSTALL)
    return None


def check_npu_load(_: CheckContext) -> Verdict | None:
    """The driver shows its load in debugfs, which only root may enter."""
    if not npu.suits_rkllm():
        return None
    if npu.load() is not None:
        return Verdict("ok", "The NPU's load can be read.")
    return Verdict(
        "warning",
        "The NPU's load cannot be read, so it shows as unknown, and other programs that use the "
        "NPU go unnoticed.",
        f"Give the service BindReadOnlyPaths=-/sys/kernel/debug/rknpu:/{npu.SHARED_FOLDER}",
    )


def check_npu_shared(context: CheckContext) -> Verdict | None:
    """Other programs do not know Rockling's lock."""
    if context.npu_is_shared is None or not npu.suits_rkllm() or npu.load() is None:
        return None
    if not context.npu_is_shared:
        return Verdict("ok", "No other program has been seen using the NPU in the last hour.")
    return Verdict(
        "warning",
        "Another program, such as Frigate's detector, uses the NPU. If it and a model do so at "
        "the same moment, the board can hang.",
        "Move one of them off the NPU; for a model, pull a GGUF build and set `engine=llamacpp`. "
        "If both have to stay, sharing its IOMMU domain is likely to be safer: "
        "rockling set MODEL iommu_domain=0",
    )


def check_descriptors(_: CheckContext) -> Verdict | None:
    """Each NPU buffer holds a file descriptor, and a runtime that runs out of them can crash."""
    if not npu.suits_rkllm():
        return None
    _soft, limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # A worker raises the soft one.
    if limit >= _ENOUGH_FILES:
        return Verdict("ok", f"{limit} files may be open.")
    return Verdict(
        "warning",
        f"Only {limit} files may be open, and a large NPU model can need more.",
        f"Give the service LimitNOFILE={_ENOUGH_FILES}, or raise your hard `nofile` limit to that.",
    )
