"""Sharing the NPU between processes, through locks on the bytes of one file.

Two processes that use it at the same moment can panic the kernel, and each model needs IOMMU
domains of its own. The kernel drops a process's locks when it ends, however it ends. It then frees
the process's NPU memory, which counts as using the NPU.
"""

import asyncio
import fcntl
import math
import os
import struct
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Literal

from appliance.core.errors import NoMemoryError
from appliance.core.home import Home

Turn = Literal["waiting", "working"]

_DOMAINS = 16  # Bytes 0 to 15 stand for them.
_NPU, _NEXT_IN_LINE, _FIRST_SIGN = 16, 17, 18
_TURNS: tuple[Turn, ...] = ("working", "waiting")
# A domain has 4 GiB, but how tightly the runtime packs it is not documented.
_WEIGHTS_PER_DOMAIN = 3 * 2**30
_PID_BYTES = 4  # The file's content: the process that is in the middle of a turn, or 0.
_SECONDS_TO_DIE = 10
_POLL_SECONDS = 0.02


class NpuLock:
    """A worker's handle. It has only one: closing a second would drop all its locks."""

    def __init__(self) -> None:
        self._file = _open()
        self.held_since: float | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        with ExitStack() as stack:
            # Passing through a second lock keeps a busy worker from taking every turn.
            with self._holding(_sign(os.getpid(), "waiting")), self._holding(_NEXT_IN_LINE):
                stack.enter_context(self._holding(_NPU))
                self._await_the_dying()
            with self._holding(_sign(os.getpid(), "working")):
                self._mark(os.getpid())
                stack.callback(self._mark, 0)
                self.held_since = time.monotonic()
                stack.callback(setattr, self, "held_since", None)
                yield

    def claim_domains(self, weights: int, lowest: int) -> int:
        """The first of a run of domains that stays this process's for life."""
        count = _domains_for(weights)
        for first in range(lowest, _DOMAINS - count + 1):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, count, first)
                return first
        raise NoMemoryError(
            "Other models have taken the NPU's IOMMU domains. Unload one: `rockling ps` lists "
            "them, and `rockling stop NAME` does it."
        )

    def share_domains(self, weights: int, first: int) -> None:
        """For domains that the owner chose. They are only kept from those that `claim_domains`."""
        for domain in range(first, min(first + _domains_for(weights), _DOMAINS)):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, domain)

    def _mark(self, pid: int) -> None:
        with suppress(OSError):  # A full disk is no reason to withhold an answer.
            os.pwrite(self._file, pid.to_bytes(_PID_BYTES), 0)

    def _await_the_dying(self) -> None:
        """One that ended in its turn. After a power cut the id may be another's, hence a limit."""
        pid = int.from_bytes(os.pread(self._file, _PID_BYTES, 0))
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while os.access(f"/proc/{pid}", os.F_OK) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _holding(self, byte: int) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, byte)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)


@asynccontextmanager
async def taken(unless: Callable[[], bool]) -> AsyncIterator[None]:
    """The daemon's turn, in which a worker can end. It stops waiting for one once `unless` says."""
    taking = asyncio.get_running_loop().run_in_executor(None, _take)
    try:
        while not (taking.done() or unless()):
            await asyncio.wait([taking], timeout=_POLL_SECONDS)
        yield
    finally:
        taking.add_done_callback(_let_go)


def _let_go(taking: asyncio.Future[int]) -> None:
    """If the file could not be made, as on a full disk, no worker has had a turn either."""
    if not taking.exception():
        os.close(taking.result())


def _take() -> int:
    """With a descriptor's own locks. The process's would go as `device_state` closes the file."""
    file = _open()
    for kind, byte in (
        (fcntl.F_WRLCK, _NEXT_IN_LINE),
        (fcntl.F_WRLCK, _NPU),
        (fcntl.F_UNLCK, _NEXT_IN_LINE),
    ):
        fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0))
    return file


def device_state(pid: int) -> Turn | None:
    """Whether another process has the NPU or waits for it, which it cannot say while blocked."""
    with suppress(OSError), Home.from_environment().npu_lock.open("rb", buffering=0) as file:
        for turn in _TURNS:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _sign(pid, turn))
            except (BlockingIOError, PermissionError):
                return turn
    return None


def _open() -> int:
    return os.open(Home.from_environment().npu_lock, os.O_RDWR | os.O_CREAT, 0o660)


def _domains_for(weights: int) -> int:
    return math.ceil(weights / _WEIGHTS_PER_DOMAIN) + 1


def _sign(pid: int, turn: Turn) -> int:
    return _FIRST_SIGN + len(_TURNS) * pid + _TURNS.index(turn)
