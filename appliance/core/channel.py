"""A child process's line to the daemon: length-prefixed msgspec messages over a socket pair."""

import ctypes
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

import msgspec

from appliance.core.errors import Failure, RocklingError

Incoming = TypeVar("Incoming")

LENGTH = struct.Struct("<I")
_PR_SET_PDEATHSIG = 1


class Refused(msgspec.Struct, frozen=True, tag=True):
    """A child's answer to a question that raised an error."""

    failure: Failure


def frame(message: object) -> bytes:
    # JSON, because callers' schemas may hold integers beyond MessagePack's 64 bits.
    payload = msgspec.json.encode(message)
    return LENGTH.pack(len(payload)) + payload


def give_up(reason: str) -> NoReturn:
    """End a child from any thread, for want of another machine. Its callers are told `reason`."""
    os.write(sys.stderr.fileno(), f"\n{reason}\n".encode())
    os._exit(os.EX_UNAVAILABLE)


class Channel(Generic[Incoming]):
    """The child's end. Opening it ties the child's life to the daemon's."""

    def __init__(self, incoming: Any) -> None:
        # A closed socket ends a healthy child; this ends one that is stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # When memory runs out, a child goes before anything else.
            Path("/proc/self/oom_score_adj").write_text("1000")
        self._socket = socket.socket(fileno=int(sys.argv[1]))
        self._decoder: msgspec.json.Decoder[Incoming] = msgspec.json.Decoder(incoming)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def fileno(self) -> int:
        return self._socket.fileno()

    def has_message(self, within: float = 0) -> bool:
        return bool(self._poll.poll(1000 * within))

    def receive(self) -> Incoming:
        (size,) = LENGTH.unpack(self._read(LENGTH.size))
        return self._decoder.decode(self._read(size))

    def send(self, message: object) -> None:
        try:
            self._socket.sendall(frame(message))
        except ConnectionError:
            os._exit(0)

    def serve(self, answer: Callable[[Incoming], object]) -> NoReturn:
        """The other end of `Child.ask`."""
        while True:
            try:
                self.send(answer(self.receive()))
            except RocklingError as error:
                self.send(Refused(Failure.of(error)))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                part = self._socket.recv(size - len(data), socket.MSG_WAITALL)
            except ConnectionError:
                part = b""
            if not part:
                os._exit(0)  # The daemon has gone, and native destructors could hang.
            data += part
        return data
