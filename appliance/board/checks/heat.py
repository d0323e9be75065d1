"""A hot chip slows itself down."""

from appliance.board import thermal
from appliance.board.findings import Situation, Verdict

_COOL_IT = "Fit a heat sink and a fan, and let air into the case."


def check(_: Situation) -> Verdict | None:
    zone = min(thermal.zones(), key=lambda zone: zone.headroom, default=None)
    if zone is None:
        return None
    reading = f"{zone.name} is at {zone.celsius:.0f} °C"
    if thermal.throttled():
        return Verdict("warning", f"Heat is holding the clocks down: {reading}.", _COOL_IT)
    if zone.headroom <= thermal.HOT_MARGIN:
        return Verdict("warning", f"{reading}, and slows at {zone.limit:.0f} °C.", _COOL_IT)
    return Verdict("ok", f"{reading}.")
