"""The checks of what slows a model down: clocks, heat and memory."""

from appliance.board import thermal
from appliance.board.findings import CheckContext, Verdict
from appliance.board.governors import FASTEST, ClockDomain, domains
from appliance.board.memory import memory
from appliance.board.soc import soc
from appliance.core.units import MB, format_size

_COOL_IT = "Fit a heat sink and a fan, and let air into the case."
_LOW_MEMORY = 300 * MB


def check_clocks(context: CheckContext) -> Verdict | None:
    """Governors that follow the load run a model at about half its speed."""
    known = [domain for domain in domains() if domain.governor]
    if not soc() or not known:
        return None
    slow = [domain for domain in known if not domain.fixed]
    if not slow:
        return Verdict("ok", "No governor holds a clock back.")
    if not context.raise_clocks:
        return _held_back(slow, "`raise_clocks` is off", "Run: rockling config raise_clocks=true")
    if locked := [domain for domain in slow if not domain.writable]:
        files = " ".join(f"/{domain.control_file}" for domain in locked)
        remedy = f"Choose the `{FASTEST}` governor, or let Rockling's user write to: {files}"
        return _held_back(locked, "Rockling may not raise the clocks", remedy)
    if lacking := [domain for domain in slow if not domain.offers_fastest]:
        remedy = "Load it: sudo modprobe -a governor_performance cpufreq_performance"
        return _held_back(lacking, f"The kernel offers no `{FASTEST}` governor", remedy)
    return Verdict("ok", "The clocks are raised while there is work.")


def _held_back(slow: list[ClockDomain], cause: str, remedy: str) -> Verdict:
    governors = ", ".join(f"{domain.name} ({domain.governor})" for domain in slow)
    return Verdict("warning", f"{cause}, which can halve a model's speed: {governors}.", remedy)


def check_heat(_: CheckContext) -> Verdict | None:
    """A hot chip slows itself down."""
    zone = min(thermal.zones(), key=lambda zone: zone.headroom, default=None)
    if zone is None:
        return None
    reading = f"{zone.name} is at {zone.celsius:.0f} °C"
    if thermal.throttled():
        return Verdict("warning", f"Heat is holding the clocks down: {reading}.", _COOL_IT)
    if zone.headroom <= thermal.HOT_MARGIN:
        return Verdict("warning", f"{reading}, and slows at {zone.limit:.0f} °C.", _COOL_IT)
    return Verdict("ok", f"{reading}.")


def check_memory(_: CheckContext) -> Verdict:
    """With memory nearly gone, the kernel drops a model's pages or kills its worker."""
    room = memory()
    reading = f"{format_size(room.available)} of {format_size(room.total)} of memory is available."
    if room.available >= _LOW_MEMORY:
        return Verdict("ok", reading)
    remedy = "Unload a model with `rockling stop`, use a smaller one, or stop another service."
    return Verdict("warning", f"Only {reading}", remedy)
