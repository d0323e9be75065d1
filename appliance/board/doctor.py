"""Runs the health checks."""

from types import ModuleType

from appliance.board.checks import (
    backups,
    clocks,
    database,
    descriptors,
    disk,
    heat,
    memory,
    npu_access,
    npu_driver,
    npu_load,
    npu_runtime,
    npu_version,
    sd_card,
)
from appliance.board.findings import Finding, Situation, Verdict

_CHECKS = (
    *(npu_driver, npu_version, npu_access, npu_runtime, npu_load, descriptors),
    *(clocks, heat, memory, disk, sd_card, database, backups),
)


def examine(situation: Situation) -> list[Finding]:
    """Blocks. A finding is named after its check's file."""
    return [
        Finding(module.__name__.rpartition(".")[2], *verdict)
        for module in _CHECKS
        if (verdict := _verdict(module, situation))
    ]


def _verdict(module: ModuleType, situation: Situation) -> Verdict | None:
    try:
        verdict: Verdict | None = module.check(situation)
    except Exception as error:  # The other checks matter most on a machine that is this odd.
        message = f"The check could not finish: {type(error).__name__}: {error}"
        return Verdict("warning", message, "If the cause is not plain, report this as a bug.")
    return verdict
