"""The driver shows its load in debugfs, which only root may enter."""

from appliance.board import npu
from appliance.board.findings import Situation, Verdict


def check(_: Situation) -> Verdict | None:
    if not npu.suits_rkllm():
        return None
    if npu.load() is not None:
        return Verdict("ok", "The NPU's load can be read.")
    return Verdict(
        "warning",
        "The NPU's load cannot be read, and shows as unknown. Models are not affected.",
        f"Give the service BindReadOnlyPaths=-/sys/kernel/debug/rknpu:/{npu.SHARED_FOLDER}",
    )
