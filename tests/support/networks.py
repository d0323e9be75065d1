"""Network namespaces that reach nothing but each other. Making them takes root."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

_CLONE_NEWNET = 0x40000000
_CURRENT = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status):
    if status:
        raise OSError(ctypes.get_errno(), "network namespaces need root")


@contextmanager
def _coming_back():
    with open(_CURRENT) as original:  # noqa: PTH123
        try:
            yield
        finally:
            _check(_libc.setns(original.fileno(), _CLONE_NEWNET))


class Network:
    """It has no name, and so ends with this process and its children."""

    def __init__(self):
        with _coming_back():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._handle = os.open(_CURRENT, os.O_RDONLY)
        self.ip("link set lo up")

    @contextmanager
    def entered(self):
        """Sockets and processes that this thread makes meanwhile live in it."""
        with _coming_back():
            _check(_libc.setns(self._handle, _CLONE_NEWNET))
            yield

    def ip(self, command):
        with self.entered():
            subprocess.run(["ip", *command.split()], check=True)

    def wire(self, other, number):
        """Returns the address of `other`, whose end of the cable is `eth0`."""
        there = f"/proc/{os.getpid()}/fd/{other._handle}"
        self.ip(f"link add eth{number} type veth peer name eth0 netns {there}")
        for network, device, last in ((self, f"eth{number}", 1), (other, "eth0", 2)):
            network.ip(f"address add 10.0.{number}.{last}/24 dev {device}")
            network.ip(f"link set {device} up")
        return f"10.0.{number}.2"
