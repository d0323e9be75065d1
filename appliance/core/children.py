"""The daemon's hold on a child process: whatever may crash, hang or bloat runs in one."""

import asyncio
import logging
import os
import platform
import re
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

import msgspec

from appliance.core.channel import LENGTH, Refused, frame
from appliance.core.errors import UnavailableError, UnreachableError
from appliance.core.units import format_duration

log = logging.getLogger(__name__)

Incoming = TypeVar("Incoming")

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_PYTHON = (sys.executable, "-P", "-m")
# Even a kill has to wait while a process is in a call to a disk that does not answer.
_SECONDS_TO_DIE = 5


class ChildGoneError(Exception):
    """The child has ended. The text says how, as the end of a sentence."""

    def __init__(self, how: str, status: int | None) -> None:
        super().__init__(how)
        # Its library was built for another processor, so no setting and no memory will help.
        self.illegal_instruction = status == -signal.SIGILL


class ChildTimeoutError(ChildGoneError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"gave no answer for {format_duration(seconds)} and was stopped", None)


class Child(Generic[Incoming]):
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        incoming: Any,
        label: str,
    ) -> None:
        self.pid = process.pid
        self._process = process
        self._reader, self._writer = streams
        self._decoder: msgspec.json.Decoder[Incoming] = msgspec.json.Decoder(incoming)
        self._last_line = ""
        # Set by `answer`. A worker's end is awaited however long, since its memory is needed.
        self._seconds_to_die: float | None = None
        self._logging = asyncio.create_task(self._log_output(label))

    async def ask(self, question: object, seconds: float) -> Incoming:
        self.send(question)
        return await self.answer(seconds)

    async def answer(self, seconds: float) -> Incoming:
        """Its next message. A refusal is raised, and a child that stays silent is killed."""
        self._seconds_to_die = _SECONDS_TO_DIE
        try:
            async with asyncio.timeout(seconds):
                message = await self.receive()
        except TimeoutError:
            self.kill()
            raise ChildTimeoutError(seconds) from None
        if isinstance(message, Refused):
            raise message.failure.error()
        return message

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    async def drain(self) -> None:
        """Wait until it has read most of what was sent, or has ended."""
        transport = self._writer.transport
        _low, high = transport.get_write_buffer_limits()
        with suppress(ConnectionError):  # All who wait wake together, and the first fills it again.
            while not transport.is_closing() and transport.get_write_buffer_size() > high:
                await self._writer.drain()

    async def receive(self) -> Incoming:
        """Without a time limit, for a caller that has a watchdog of its own."""
        try:
            (size,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            return self._decoder.decode(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError, msgspec.DecodeError):
            await asyncio.wait([self._logging], timeout=1)
            await self.close()
            if self._process.returncode == os.EX_UNAVAILABLE:  # See `give_up`.
                raise UnreachableError(self._last_line) from None
            raise ChildGoneError(self._describe_end(), self._process.returncode) from None

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    async def wait(self) -> None:
        await self._process.wait()

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    async def close(self) -> None:
        self.kill()
        self._writer.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), self._seconds_to_die)

    def _describe_end(self) -> str:
        status = self._process.returncode or 0
        if status == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        return f"{how} after printing {self._last_line!r}" if self._last_line else how

    async def _log_output(self, label: str) -> None:
        assert self._process.stdout
        while True:
            try:
                line = await self._process.stdout.readline()
            except ValueError:  # Longer than the stream's buffer, which has now dropped it.
                continue
            if not line:
                return
            if text := _UNPRINTABLE.sub(" ", line[:500].decode(errors="replace")).strip():
                self._last_line = text
                log.info("%s: %s", label, text)


def _environment(*, huge_pages: bool) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name != "HF_TOKEN"}
    # numpy's idle BLAS threads cost memory, and gdb would be called to trace a ggml abort.
    environment |= {"OPENBLAS_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}
    # OpenMP's threads spin 300,000 times before they sleep. An x86 core pauses in each spin, which
    # makes that a whole time slice, and a thread that waits for the core gets it only afterwards.
    # With much fewer than this, they fall asleep between a step's operations on an idle machine.
    if platform.machine() == "x86_64":
        environment.setdefault("GOMP_SPINCOUNT", "30000")
    # With glibc 2.35, and where the kernel gives them on request, prefill is a tenth faster.
    if huge_pages:
        environment.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    return environment


async def start_child(
    module: str, incoming: Any, label: str, *, huge_pages: bool = False
) -> Child[Any]:
    """Run `module`, which opens a `Channel`. What it prints goes to the log under `label`."""
    ours, theirs = socket.socketpair()
    with theirs:
        streams = await asyncio.open_connection(sock=ours)
        try:
            process = await asyncio.create_subprocess_exec(
                *(*_PYTHON, module, str(theirs.fileno())),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=_environment(huge_pages=huge_pages),
                start_new_session=True,  # Ctrl-C is for the daemon, which ends its children.
            )
        except BaseException as error:
            streams[1].close()
            if isinstance(error, OSError):
                raise UnavailableError(
                    f"Cannot start a process: {error.strerror}. Free some memory and try again."
                ) from None
            raise
    return Child(process, streams, incoming, label)


@asynccontextmanager
async def running_child(
    module: str, incoming: Any, label: str, *, huge_pages: bool = False
) -> AsyncIterator[Child[Any]]:
    child = await start_child(module, incoming, label, huge_pages=huge_pages)
    try:
        yield child
    finally:
        await child.close()


def run_module(module: str, argument: object, seconds: float) -> str | None:
    """Blocks until `module` has run in a child. If it failed, returns why."""
    command = (*_PYTHON, module, str(argument))
    try:
        ended = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return f"it {ChildTimeoutError(seconds)}"
    complaint = ended.stderr.decode(errors="replace").strip().splitlines()[-12:]
    return ("\n".join(complaint) or "it crashed") if ended.returncode else None
