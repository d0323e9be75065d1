"""With memory nearly gone, the kernel drops a model's pages or kills its worker."""

from appliance.board.findings import Situation, Verdict
from appliance.board.memory import memory
from appliance.core.units import MB, format_size

_LITTLE = 300 * MB


def check(_: Situation) -> Verdict:
    total, available = memory()
    reading = f"{format_size(available)} of {format_size(total)} of memory is available."
    if available >= _LITTLE:
        return Verdict("ok", reading)
    remedy = "Unload a model with `rockling stop`, use a smaller one, or stop another service."
    return Verdict("warning", f"Only {reading}", remedy)
