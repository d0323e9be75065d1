"""Taking the home and the port, or saying who has them."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import EADDRINUSE

from appliance.core.errors import ConflictError, UnavailableError
from appliance.core.home import Home, local_url

# A peer that vanished without a word, as a phone out of range does, is dropped after two minutes.
_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6}


@contextmanager
def lock_instance(home: Home, host: str, port: int) -> Iterator[socket.socket]:
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with home.lock.open("ab+", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(
                f"Rockling is already running for {home.root}, at {home.lock.read_text()}. "
                "Stop it first, or give this one another ROCKLING_HOME."
            ) from None
        with _listen(host, port) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEP_ALIVE.items():  # Its connections inherit them.
                listener.setsockopt(socket.IPPROTO_TCP, option, value)
            with suppress(OSError):  # On a full disk, the owner needs the daemon to make room.
                lock.truncate(0)
                lock.write(local_url(*listener.getsockname()[:2]).encode())
            yield listener


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == EADDRINUSE:
            raise ConflictError(
                f"Port {port} on {host} is already in use, perhaps by Ollama or another Rockling. "
                "Stop that, or choose another with --port."
            ) from None
        raise UnavailableError(
            f"Cannot listen on {host} port {port}: {error}. Check --host and --port."
        ) from None
