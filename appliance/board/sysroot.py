"""The kernel's files, under ROCKLING_SYSROOT. What cannot be read is None, never zero."""

import glob
import re
from pathlib import Path

from appliance.core.home import variable

_NUMBER = re.compile(r"-?[0-9]{1,18}")


def locate(path: str) -> Path:
    return Path(variable("ROCKLING_SYSROOT") or "/", path)


def read(path: str) -> str | None:
    try:
        return locate(path).read_text(errors="replace").strip()
    except OSError:
        return None


def number(path: str) -> int | None:
    return next(iter(numbers(path)), None)


def numbers(path: str) -> list[int]:
    words = (read(path) or "").split()
    return [int(word) for word in words] if all(map(_NUMBER.fullmatch, words)) else []


def link_name(path: str) -> str | None:
    try:
        return locate(path).readlink().name
    except OSError:
        return None


def matching(pattern: str) -> list[str]:
    """Shorter paths come first, which puts zone2 before zone10."""
    paths = glob.glob(pattern, root_dir=locate(""))  # noqa: PTH207 - this gives relative paths
    return sorted(paths, key=lambda path: (len(path), path))
