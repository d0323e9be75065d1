"""Runs the health checks."""

from collections.abc import Callable

from appliance.board.checks import npu, storage, system
from appliance.board.findings import CheckContext, Finding, Verdict

_Check = Callable[[CheckContext], Verdict | None]

_CHECKS: dict[str, _Check] = {
    "npu_driver": npu.check_npu_driver,
    "npu_version": npu.check_npu_version,
    "npu_access": npu.check_npu_access,
    "npu_runtime": npu.check_npu_runtime,
    "npu_load": npu.check_npu_load,
    "npu_shared": npu.check_npu_shared,
    "descriptors": npu.check_descriptors,
    "clocks": system.check_clocks,
    "heat": system.check_heat,
    "memory": system.check_memory,
    "disk": storage.check_disk,
    "sd_card": storage.check_sd_card,
    "database": storage.check_database,
    "backups": storage.check_backups,
}


def run_checks(context: CheckContext) -> list[Finding]:
    """Blocks."""
    verdicts = {name: _verdict(check, context) for name, check in _CHECKS.items()}
    return [Finding(name, *verdict) for name, verdict in verdicts.items() if verdict]


def _verdict(check: _Check, context: CheckContext) -> Verdict | None:
    try:
        return check(context)
    except Exception as error:  # The other checks matter most on a machine that is this odd.
        message = f"The check could not finish: {type(error).__name__}: {error}"
        return Verdict("warning", message, "If the cause is not plain, report this as a bug.")
