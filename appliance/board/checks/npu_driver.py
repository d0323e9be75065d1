"""RKLLM needs a chip that it supports, and Rockchip's own driver."""

from appliance.board import npu
from appliance.board.findings import Situation, Verdict
from appliance.board.soc import runs_rkllm, soc

VENDOR_KERNEL = (
    "Boot a kernel with Rockchip's rknpu driver 0.9.8, such as Armbian's `vendor` kernel."
)


def check(_: Situation) -> Verdict:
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
    cause = (
        "The NPU has the mainline `rocket` driver, which RKLLM cannot use."
        if driver == "rocket"
        else "The NPU has no driver."
    )
    return Verdict("failure", f"{cause} Only GGUF models run, on the CPU.", VENDOR_KERNEL)
