"""Hearing what the runtime prints, since that is the only place where it gives its reasons."""

import ctypes
import os
import subprocess
import sys
from itertools import takewhile

from appliance.engines.rkllm import log_relay

_LINE_BUFFERED = 1


class LogCapture:
    """Takes over descriptors 1 and 2. The first call that it hears has to be the model's load."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")
        self._relay = subprocess.Popen(
            [sys.executable, "-I", "-S", log_relay.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._relay.stdin
        for descriptor in (1, 2):
            os.dup2(self._relay.stdin.fileno(), descriptor)
        # A crash must not take the last words with it.
        self._libc.setvbuf(ctypes.c_void_p.in_dll(self._libc, "stdout"), None, _LINE_BUFFERED, 0)

    def take(self) -> str:
        """What was printed since the last time."""
        assert self._relay.stdout
        self._libc.fflush(None)
        os.write(1, log_relay.MARK)
        lines = takewhile(log_relay.MARK.__ne__, self._relay.stdout)
        return b"".join(lines).decode(errors="replace")
