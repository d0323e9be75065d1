"""The log's last lines, kept in memory for an owner who has no terminal."""

import itertools
import logging
from collections import deque

from msgspec import Struct

_LINES = 500
_MAX_LINE_LENGTH = 2000


class LogLine(Struct, frozen=True):
    # Counts from 1 at each start of the daemon.
    number: int
    time: float
    level: str
    text: str


class RecentLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[LogLine] = deque(maxlen=_LINES)
        self._numbers = itertools.count(1)

    def emit(self, record: logging.LogRecord) -> None:
        # A file name need not be UTF-8, and JSON has to be.
        text = record.getMessage()[:_MAX_LINE_LENGTH].encode(errors="replace").decode()
        level = logging.getLevelName(min(record.levelno, logging.ERROR)).lower()
        self._lines.append(LogLine(next(self._numbers), record.created, level, text))

    def after(self, number: int) -> list[LogLine]:
        """A number that has not been reached is from before a restart, so all lines are new."""
        lines = list(self._lines)  # In one go, since other threads log too.
        if lines and number > lines[-1].number:
            return lines
        return [line for line in lines if line.number > number]
