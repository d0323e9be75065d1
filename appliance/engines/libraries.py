"""What the engines have in common whose native libraries the owner installs."""

import importlib.util
import platform
import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from appliance.core.errors import UnavailableError

_ELF_MACHINES = {"aarch64": 183, "x86_64": 62}


class InstallContext(Protocol):
    """What `rockling engine install` lends to an installer."""

    def say(self, text: str) -> None: ...

    def fetch(self, url: str, target: Path) -> None: ...

    def placing(self, target: Path) -> AbstractContextManager[Path]:
        """A path to write to. If the block succeeds, that file and those beside it move in."""


class Installer(Protocol):
    def __call__(self, version: str | None, copy: Path | None, context: InstallContext) -> Path:
        """Fetch the library, or take the owner's `copy`, and return where it now is."""


def pip() -> list[str]:
    """The command, which knows the machine's package index. The package's Python has none."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if not shutil.which("pip3"):
        raise UnavailableError("This needs pip3. Run `sudo apt install python3-pip`.")
    return ["pip3"]


def stamp_of(path: Path) -> str:
    """Tells a replaced library from the one before it."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def foreign(path: Path) -> str | None:
    """Why `path` is no library for this machine's processor, if it is not."""
    with path.open("rb") as file:
        header = file.read(20)
    if not header.startswith(b"\x7fELF"):
        return f"{path} is not a shared library; download the file itself, not its web page"
    built_for = int.from_bytes(header[18:], "little")
    if built_for != _ELF_MACHINES.get(platform.machine(), built_for):
        return f"{path} is not built for this {platform.machine()} machine; use it on the board"
    return None
