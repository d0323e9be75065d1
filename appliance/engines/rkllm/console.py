"""Hearing what the runtime prints, since that is the only place where it gives its reasons."""

import ctypes
import os
import queue
import sys
import threading
from collections import deque

_MARK = b"\0end of call\n"
_LINE_BUFFERED = 1
_LINES_KEPT = 200


class Console:
    """Takes over descriptors 1 and 2, and passes all that arrives on to the daemon's log."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._log = os.dup(2)
        sys.stdout = sys.stderr = os.fdopen(self._log, "w", buffering=1, errors="replace")
        reading, self._pipe = os.pipe()
        os.dup2(self._pipe, 1)
        os.dup2(self._pipe, 2)
        # A crash must not take the last words with it.
        self._libc.setvbuf(ctypes.c_void_p.in_dll(self._libc, "stdout"), None, _LINE_BUFFERED, 0)
        self._calls: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=[reading], daemon=True).start()

    def take(self) -> str:
        """What was printed since the last time."""
        self._libc.fflush(None)
        os.write(self._pipe, _MARK)
        return self._calls.get()

    def _listen(self, reading: int) -> None:
        lines: deque[bytes] = deque(maxlen=_LINES_KEPT)
        for line in os.fdopen(reading, "rb"):
            if text := line.removesuffix(_MARK).rstrip():
                lines.append(text + b"\n")
                os.write(self._log, lines[-1])
            if line.endswith(_MARK):
                self._calls.put(b"".join(lines).decode(errors="replace"))
                lines.clear()
