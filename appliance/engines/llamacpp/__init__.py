"""GGUF models on the CPU, through llama.cpp's low-level bindings."""

from appliance.engines.interface import Engine
from appliance.engines.protocol import Load


def load(command: Load) -> Engine:
    # Each brings libraries that would only take up memory in the other's worker.
    if command.task == "generate":
        from appliance.engines.llamacpp.engine import LlamaCppEngine

        return LlamaCppEngine(command)
    from appliance.engines.llamacpp.embedding.engine import EmbeddingEngine

    return EmbeddingEngine(command)
