"""Sharing the NPU between processes, through locks on the bytes of one file.

Two processes that use it at the same moment can panic the kernel, and each model needs IOMMU
domains of its own. The kernel drops a process's locks when it ends, however it ends.
"""

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal

from appliance.core.errors import NoMemoryError
from appliance.core.home import Home

Turn = Literal["waiting", "working"]

_DOMAINS = 16  # Bytes 0 to 15 stand for them.
_NPU, _NEXT_IN_LINE, _FIRST_SIGN = 16, 17, 18
_TURNS: tuple[Turn, ...] = ("working", "waiting")
# A domain has 4 GiB, but how tightly the runtime packs it is not documented.
_WEIGHTS_PER_DOMAIN = 3 * 2**30


class NpuLock:
    """A worker's handle. It has only one: closing a second would drop all its locks."""

    def __init__(self) -> None:
        self._file = os.open(Home.from_environment().npu_lock, os.O_RDWR | os.O_CREAT, 0o660)
        self.held_since: float | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        with ExitStack() as stack:
            # Passing through a second lock keeps a busy worker from taking every turn.
            with self._holding(_sign(os.getpid(), "waiting")), self._holding(_NEXT_IN_LINE):
                stack.enter_context(self._holding(_NPU))
            with self._holding(_sign(os.getpid(), "working")):
                self.held_since = time.monotonic()
                stack.callback(setattr, self, "held_since", None)
                yield

    def claim_domains(self, weights: int, lowest: int) -> int:
        """The first of a run of domains that stays this process's for life."""
        count = math.ceil(weights / _WEIGHTS_PER_DOMAIN) + 1
        for first in range(lowest, _DOMAINS - count + 1):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, count, first)
                return first
        raise NoMemoryError(
            "Other models have taken the NPU's IOMMU domains. Unload one: `rockling ps` lists "
            "them, and `rockling stop NAME` does it."
        )

    @contextmanager
    def _holding(self, byte: int) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, byte)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)


def device_state(pid: int) -> Turn | None:
    """Whether another process has the NPU or waits for it, which it cannot say while blocked."""
    with suppress(OSError), Home.from_environment().npu_lock.open("rb", buffering=0) as file:
        for turn in _TURNS:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _sign(pid, turn))
            except (BlockingIOError, PermissionError):
                return turn
    return None


def _sign(pid: int, turn: Turn) -> int:
    return _FIRST_SIGN + len(_TURNS) * pid + _TURNS.index(turn)
