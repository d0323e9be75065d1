"""A disk on which chosen calls do not return, for a daemon and its children."""

import os
from contextlib import contextmanager

from tests.support.daemon import eventually

_SITECUSTOMIZE = """
import os, re, sys, time

def stall(event, arguments):
    if event not in ("open", "os.rename", "os.remove", "fsync", "statvfs"):
        return
    try:
        pattern = os.readlink({trap!r})
    except OSError:
        return
    if re.search(pattern, f"{{event}} {{arguments[0]}}"):
        os.makedirs({caught!r}, exist_ok=True)
        while os.path.islink({trap!r}):
            time.sleep(0.05)

fsync, statvfs = os.fsync, os.statvfs
os.fsync = lambda file: stall("fsync", [os.readlink(f"/proc/self/fd/{{file}}")]) or fsync(file)
os.statvfs = lambda path: stall("statvfs", [path]) or statvfs(path)
sys.addaudithook(stall)
"""


class StallingDisk:
    def __init__(self, folder):
        folder.mkdir()
        self._trap, self._caught = folder / "trap", folder / "caught"
        script = _SITECUSTOMIZE.format(trap=str(self._trap), caught=str(self._caught))
        (folder / "sitecustomize.py").write_text(script)
        paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        self.variables = {"PYTHONPATH": os.pathsep.join(paths)}

    @contextmanager
    def stalling(self, pattern):
        """`pattern` is looked for in "CALL PATH". Yields a function that waits for a stall."""
        self._trap.symlink_to(pattern)  # A link can be read without opening a file.
        try:
            yield lambda: eventually(self._caught.exists)
        finally:
            self._trap.unlink()
