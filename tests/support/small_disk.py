"""A real file system that a test can fill, in a mount namespace of its own."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.daemon import ROCKLING, Daemon


@contextmanager
def daemon_on_a_small_disk(folder):
    (home := folder / "home").mkdir()
    script = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "This test needs user namespaces."
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        daemon = Daemon(folder, [*enter, f"--wd={Path.cwd()}", *ROCKLING])
        daemon.home = Path(f"/proc/{holder.pid}/root{home}")
        with daemon:
            yield daemon


def fill(folder):
    """Returns the file that takes all the room."""
    with (filler := folder / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))
    return filler
