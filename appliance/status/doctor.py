"""The health checks, told what only the layers above the board know."""

from appliance.board import doctor
from appliance.board.findings import CheckContext, Finding
from appliance.core.errors import UnavailableError
from appliance.core.home import Home
from appliance.engines.ggml import install as back_ends
from appliance.engines.rkllm import runtimes
from appliance.settings.appliance import Config


def examine(home: Home, config: Config, npu_is_shared: bool | None = None) -> list[Finding]:
    """Blocks."""
    has_back_end = bool(back_ends.installed())
    context = CheckContext(home, config.raise_clocks, _usable_runtimes, has_back_end, npu_is_shared)
    return doctor.run_checks(context)


def _usable_runtimes() -> list[str]:
    installed = runtimes.installed()
    usable = [each.version for each in installed if each.version and not each.problem]
    if installed and not usable:
        raise UnavailableError(f"{installed[0].problem}.")
    return usable
