"""Reads what the runtime prints, in a process of its own so that a crash's last words get out.

It copies lines to the log, and at each mark answers with those since the mark before. It runs as a
bare script to stay small, and ends when the worker does.
"""

import os
import re
import sys
from collections import deque
from contextlib import suppress

MARK = b"\0end of call\n"
_LINES_KEPT = 200
_TROUBLE = re.compile(rb"[EW] (?:rkllm|RKNN)\b|terminate called|(?:\S+ )?GGML_ASSERT")


def main() -> None:
    lines: deque[bytes] = deque(maxlen=_LINES_KEPT)
    loading = True
    for line in sys.stdin.buffer:
        if text := line.removesuffix(MARK).rstrip():
            lines.append(text + b"\n")
            if loading or _TROUBLE.match(text):  # Any other line might quote a prompt.
                os.write(2, lines[-1])
        if line.endswith(MARK):
            with suppress(BrokenPipeError):  # The worker was killed meanwhile.
                os.write(1, b"".join([*lines, MARK]))
            lines.clear()
            loading = False


if __name__ == "__main__":
    main()
