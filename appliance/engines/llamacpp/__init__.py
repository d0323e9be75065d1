"""GGUF models on the CPU, through llama.cpp's low-level bindings."""

import functools
import importlib.util


@functools.cache
def obstacle() -> str | None:
    if importlib.util.find_spec("llama_cpp"):
        return None
    return "llama-cpp-python is not installed; install Rockling again, with its dependencies"
