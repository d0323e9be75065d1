"""Where Rockling keeps its state, and where it listens."""

import os
from pathlib import Path

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 11434

# Folders beside the database. Each one that was set aside has a note that says what happened.
BACKUPS = "backups"
DAMAGED = "damaged"
DAMAGE_NOTE = "what-happened.txt"
# Beside the note, the dates on which Rockling has run since. A step of the clock adds only one.
DAMAGE_DAYS = "days-since.txt"
DAMAGE_DAYS_TOLD = 14


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def local_url(host: str, port: int | str) -> str:
    """The address at which this machine reaches a daemon that listens on `host`."""
    host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Home:
    def __init__(self, root: Path, models: Path) -> None:
        self.root = root
        self.models = models
        self.database = root / "rockling.db"
        self.token = root / "admin.token"
        self.runtimes = root / "runtimes"
        self.cache = root / "cache"
        self.npu_lock = root / "npu.lock"
        # Held by the running daemon, which writes its address into it.
        self.lock = root / "daemon.lock"

    @classmethod
    def from_environment(cls) -> "Home":
        data = Path(variable("XDG_DATA_HOME") or "~/.local/share")
        root = Path(variable("ROCKLING_HOME") or data / "rockling").expanduser().absolute()
        models = Path(variable("ROCKLING_MODELS") or root / "models").expanduser().absolute()
        return cls(root, models)
