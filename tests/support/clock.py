"""A wall clock that a test can step, as NTP does on a board without a battery."""

import os
import subprocess
import time
from pathlib import Path

import pytest


class Clock:
    """For the processes that have `variables`, and their children. It starts at the real time.

    The monotonic clock stays real, and so do the times that the kernel gives to files.
    """

    def __init__(self, folder):
        if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("Stepping the clock needs libfaketime: apt install faketime")
        folder.mkdir(parents=True, exist_ok=True)
        source, sleep = Path(__file__).with_name("stand_ins") / "sleep.c", folder / "libsleep.so"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", sleep], check=True)
        self._file = folder / "faketime"
        self._offset = 0
        self.variables = {
            "LD_PRELOAD": f"{sleep}:{library}",
            "FAKETIME_TIMESTAMP_FILE": self._file,
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_FORCE_MONOTONIC_FIX": 0,  # With it, threads that wait for the GIL hang.
            "NO_FAKE_STAT": 1,
        }
        self.step(0)

    def now(self):
        return time.time() + self._offset

    def step(self, seconds):
        """Forward, or back if `seconds` is negative. It takes effect at once."""
        self._offset += seconds
        (draft := self._file.with_suffix(".new")).write_text(f"{self._offset:+}\n")
        draft.replace(self._file)
