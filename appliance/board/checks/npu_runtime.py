"""Rockchip's library is installed apart from Rockling."""

from appliance.board import npu
from appliance.board.findings import Situation, Verdict
from appliance.core.errors import RocklingError

_INSTALL = "Run: rockling engine install rkllm"


def check(situation: Situation) -> Verdict | None:
    try:
        versions = situation.runtimes()
    except RocklingError as error:
        return Verdict("failure", "The RKLLM runtime cannot be used.", error.message)
    if versions:
        return Verdict("ok", f"The RKLLM runtime is installed: {', '.join(versions)}.")
    if npu.suits_rkllm():
        return Verdict("warning", "The RKLLM runtime is not installed, so the NPU idles.", _INSTALL)
    return None
