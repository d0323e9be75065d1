"""Each NPU buffer holds a file descriptor, and a runtime that runs out of them can crash."""

import resource

from appliance.board import npu
from appliance.board.findings import Situation, Verdict

# What Rockchip's own server sets.
_ENOUGH = 102_400


def check(_: Situation) -> Verdict | None:
    if not npu.suits_rkllm():
        return None
    _soft, limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # A worker raises the soft one.
    if limit >= _ENOUGH:
        return Verdict("ok", f"{limit} files may be open.")
    return Verdict(
        "warning",
        f"Only {limit} files may be open, and a large NPU model can need more.",
        f"Give the service LimitNOFILE={_ENOUGH}, or raise your hard `nofile` limit to that.",
    )
