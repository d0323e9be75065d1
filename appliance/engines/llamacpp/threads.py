"""How many threads compute: no more than there are cores that other programs leave free.

ggml's threads meet hundreds of times a token, so one that shares its core holds up all the others.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import llama_cpp as llama

from appliance.board.cpu import busy_seconds
from appliance.engines.llamacpp import backends

# The kernel counts in hundredths of a second, so a shorter window would be mostly rounding.
_WINDOW_SECONDS = 0.25
# A core is kept while others use less of it than this. The daemon and a client use about a tenth.
_TOLERATED_SHARE = 0.4


class _PoolParams(ctypes.Structure):
    _fields_ = (
        ("cpumask", ctypes.c_bool * 512),
        ("n_threads", ctypes.c_int),
        ("prio", ctypes.c_int),
        ("poll", ctypes.c_uint32),
        ("strict_cpu", ctypes.c_bool),
        ("paused", ctypes.c_bool),
    )


class ThreadPool:
    def __init__(self, context: llama.llama_context_p, size: int) -> None:
        self.size = size
        # ggml's own threads would spin for as long as they wait for one of them.
        self.sleep_when_held_up = b"OPENMP = 1" in llama.llama_print_system_info()
        self._context = context
        self._cores = os.sched_getaffinity(0)
        self._active = size
        self._window_start = self._read()
        self._seconds_computed = 0.0
        _attach(context, size)

    @contextmanager
    def computing(self) -> Iterator[None]:
        self._adapt()
        began = time.monotonic()
        yield
        self._seconds_computed += time.monotonic() - began
        self._adapt()

    def forget_load(self) -> None:
        self._window_start = self._read()

    def _read(self) -> tuple[float, float]:
        """The time, and the CPU seconds of every other process on our cores."""
        return time.monotonic(), busy_seconds(self._cores) - time.process_time()

    def _adapt(self) -> None:
        began, others_before = self._window_start
        if time.monotonic() - began < _WINDOW_SECONDS:
            return
        now, others = self._window_start = self._read()
        seconds = now - began
        free = int(len(self._cores) - (others - others_before) / seconds + _TOLERATED_SHARE)
        # What ran while we rested, such as speech recognition, has often just ended.
        fewest = self._active if self._seconds_computed < seconds / 2 else 1
        self._seconds_computed = 0.0
        self._active = min(max(free, fewest), self.size)
        llama.llama_set_n_threads(self._context, self._active, self._active)


def _attach(context: llama.llama_context_p, size: int) -> None:
    """Without one, ggml sets up its threads anew for every step. The bindings lack these calls."""
    params = _PoolParams()
    backends.library.ggml_threadpool_params_init(ctypes.byref(params), size)
    new_pool = backends.function("CPU", "ggml_threadpool_new", ctypes.c_void_p, ctypes.c_void_p)
    pool = ctypes.c_void_p(new_pool(ctypes.byref(params)))
    backends.library.llama_attach_threadpool(ctypes.c_void_p(context), pool, pool)
