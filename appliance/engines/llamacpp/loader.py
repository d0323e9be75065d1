"""What a worker calls to get this engine."""

from appliance.engines.llamacpp.engine import LlamaCppEngine
from appliance.engines.protocol import Engine, Load


def load(order: Load) -> Engine:
    return LlamaCppEngine(order)
