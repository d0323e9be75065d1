"""The llama.cpp library itself: starting it, and hearing its complaints."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llama_cpp as llama

from appliance.board import soc
from appliance.core.errors import RocklingError
from appliance.engines.llamacpp import backends

_WARNING, _ERROR = 3, 4
_NUMA = {"distribute": 1, "isolate": 2, "numactl": 3}

# A failed call returns only NULL; the reason is in what was logged on the way.
_errors: list[str] = []


def _log(level: int, text: bytes, _user_data: object) -> None:
    if level in (_WARNING, _ERROR):
        line = text.decode(errors="replace").strip()
        print(line, file=sys.stderr, flush=True)
        if level == _ERROR:
            _errors.append(line.partition(": ")[2] or line)


log_callback = llama.llama_log_callback(_log)
_silence = llama.llama_log_callback(lambda _level, _text, _user_data: None)


def take_error() -> str:
    """The first, and so the deepest, reason that llama.cpp has given since the last call."""
    reason = _errors[0][:300] if _errors else "no reason given"
    _errors.clear()
    return reason


def compute_error() -> RocklingError:
    return RocklingError(
        f"llama.cpp could not compute this request: {take_error()}. "
        "Try again; if it persists, lower the model's `batch_size` or `context`."
    )


@contextmanager
def aborting(context: llama.llama_context_p, when: Callable[[], bool] | None) -> Iterator[None]:
    """ggml asks `when` between a graph's nodes, on the calling thread."""
    if when is None:
        yield
        return

    def ask(_user_data: object) -> bool:
        if wanted := when():
            llama.llama_log_set(_silence, ctypes.c_void_p())  # It reports an abort as an error.
        return wanted

    callback = llama.ggml_abort_callback(ask)
    llama.llama_set_abort_callback(context, callback, ctypes.c_void_p())
    try:
        yield
    finally:
        llama.llama_set_abort_callback(context, llama.ggml_abort_callback(), ctypes.c_void_p())
        llama.llama_log_set(log_callback, ctypes.c_void_p())


def start(threads: int, numa: str) -> int:
    """Start the library on the right cores, and return how many threads to compute with."""
    cores = soc.big_cores(os.sched_getaffinity(0))
    if threads <= len(cores) and numa == "off":
        os.sched_setaffinity(0, cores)
    llama.llama_log_set(log_callback, ctypes.c_void_p())
    backends.load()
    llama.llama_backend_init()
    if numa != "off":
        llama.llama_numa_init(_NUMA[numa])
    return threads or soc.physical_count(cores)
