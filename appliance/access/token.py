"""`admin.token`: whoever can read the file is the owner."""

import os
from pathlib import Path

from appliance.access.secret import new_secret
from appliance.core.state_file import write_file

_SHORTEST = 16


def read_or_make_token(path: Path) -> str:
    token = read_token(path) if path.exists() and not path.is_symlink() else ""
    if len(token) < _SHORTEST:
        token = new_secret()
        write_file(path, f"{token}\n".encode())
    return token


def read_token(path: Path) -> str:
    """Empty if the file holds nothing that a header could carry."""
    # Root reads this in a folder of the daemon's, where a link could name any of root's files.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW)) as file:
        text = file.read().decode("utf-8-sig", errors="replace").strip()
    return text if text.isascii() and text.isprintable() else ""
