"""Old drivers fail to load large models, however much memory is free."""

from appliance.board import npu
from appliance.board.checks.npu_driver import VENDOR_KERNEL
from appliance.board.findings import Situation, Verdict

_RECOMMENDED = (0, 9, 8)
_OLDEST_SOUND = (0, 9, 7)


def check(_: Situation) -> Verdict | None:
    if not npu.suits_rkllm():
        return None
    version = npu.driver_version()
    if version is None:
        remedy = "It should be 0.9.8. To see it: sudo cat /sys/kernel/debug/rknpu/version"
        return Verdict("warning", "The NPU driver's version cannot be read.", remedy)
    release = tuple(map(int, version.split(".")))
    if release >= _RECOMMENDED:
        return Verdict("ok", f"The NPU driver is {version}.")
    if release >= _OLDEST_SOUND:
        message = f"The NPU driver is {version}, which works, but Rockchip asks for 0.9.8."
        return Verdict("warning", message, VENDOR_KERNEL)
    message = f"The NPU driver is {version}, which fails to load models of 3 GB and more."
    return Verdict("failure", message, VENDOR_KERNEL)
