"""The runtime opens the NPU's device with this process's rights."""

import os
from contextlib import suppress

from appliance.board import npu
from appliance.board.findings import Level, Situation, Verdict
from appliance.board.sysroot import locate


def check(_: Situation) -> Verdict | None:
    if not npu.suits_rkllm():
        return None
    nodes = npu.device_nodes()
    if not nodes:
        message = "The NPU driver is loaded, but has made no device."
        return Verdict("failure", message, "See why: sudo dmesg | grep -i rknpu")
    return (
        _barrier(nodes, "failure")
        or _barrier(npu.card_nodes(), "warning")
        or Verdict("ok", f"Rockling may open /{nodes[0]}.")
    )


def _barrier(nodes: list[str], level: Level) -> Verdict | None:
    for node in nodes:
        if not locate(node).exists():
            remedy = "Pass it into the container, or turn off PrivateDevices for the service."
            return Verdict(level, f"The NPU's device /{node} is hidden from Rockling.", remedy)
        if not os.access(locate(node), os.R_OK | os.W_OK):
            return Verdict(level, f"Rockling may not open /{node}.", _way_in(node))
    return None


def _way_in(node: str) -> str:
    remedy = "Add Rockling's user to two groups, and restart: sudo usermod -aG render,video USER"
    with suppress(OSError):
        if locate(node).stat().st_mode & 0o060 != 0o060:
            return f'Give it GROUP="render", MODE="0660" in a udev rule. {remedy}'
    return remedy
