"""Engines' real libraries, installed once per machine."""

import fcntl
import os
import subprocess

from tests.support.daemon import ROCKLING


def installed(engine, home, path):
    """Tests run side by side, and a second install would replace what the first is using."""
    home.mkdir(parents=True, exist_ok=True)
    with (home / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / path).exists():
            environment = os.environ | {"ROCKLING_HOME": str(home)}
            subprocess.run([*ROCKLING, "engine", "install", engine], env=environment, check=True)
    return home / path
