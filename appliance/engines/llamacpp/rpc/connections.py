"""This process's TCP connections, which llama.cpp's RPC opens and would wait on for ever."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CONNECT_SECONDS, SILENT_SECONDS = 3, 10

# From `struct tcp_info`: state, retransmits, probes, and milliseconds since the last ACK.
_TCP_INFO = struct.Struct("=BxBB52xI")
_ESTABLISHED, _LISTENING = 1, 10


class Connection:
    """A second handle on a socket of the library's. It keeps that open until it is closed."""

    def __init__(self, handle: socket.socket) -> None:
        self.socket = handle
        # The other machine's kernel answers these however long its process computes.
        handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 2)
        handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)

    @property
    def listens(self) -> bool:
        return self._info()[0] == _LISTENING

    @property
    def closed(self) -> bool:
        return self._info()[0] != _ESTABLISHED

    @property
    def silent(self) -> bool:
        """TCP_USER_TIMEOUT would not do: it also drops a peer that is too busy to read."""
        _, retransmits, probes, quiet = self._info()
        return retransmits + probes >= 2 and quiet > SILENT_SECONDS * 1000

    def _info(self) -> tuple[int, ...]:
        data = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        return _TCP_INFO.unpack(data)


def connections() -> Iterator[Connection]:
    """One for each socket, however many handles that has."""
    descriptors = {}
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if (target := str(entry.readlink())).startswith("socket:"):
                descriptors[target] = int(entry.name)
    for descriptor in descriptors.values():
        with suppress(OSError):  # The library has closed it meanwhile.
            handle = socket.socket(fileno=os.dup(descriptor))
            if (handle.family, handle.type) == (socket.AF_INET, socket.SOCK_STREAM):
                yield Connection(handle)
            else:
                handle.close()
