"""Blocking work on the models folder. Callers run it in a thread."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from appliance.models.formats.sniffing import parts_of

_DEPTH = 4
_UNFINISHED = (".part", ".partial", ".crdownload", ".filepart", ".tmp", ".incomplete")


class Footprint(NamedTuple):
    """Changes whenever a model's file, or any of its parts, does."""

    size: int
    stamp: str


def footprint(parts: Iterable[Path | os.DirEntry[str]]) -> Footprint:
    size = modified = 0
    for part in parts:
        with suppress(OSError):
            status = part.stat()
            size, modified = size + status.st_size, max(modified, status.st_mtime_ns)
    return Footprint(size, f"{size}-{modified}")


def survey(folder: Path, prefix: str = "") -> dict[str, Footprint]:
    """Every visible file below `folder`, by relative path. A split model counts once."""
    found: dict[str, Footprint] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith(".") or name.lower().endswith(_UNFINISHED) or not name.isprintable():
                continue
            with suppress(OSError):
                if entry.is_dir() and prefix.count("/") < _DEPTH:
                    found |= survey(folder / name, f"{prefix}{name}/")
                elif entry.is_file() and "-of-" not in name:  # The idle daemon's quick path.
                    found[prefix + name] = footprint([entry])
                elif entry.is_file() and (parts := parts_of(folder / name))[0].name == name:
                    found[prefix + name] = footprint(parts)
    return found


def unused_path(parent: Path, stem: str, suffix: str = "") -> Path:
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    return next(parent / name for name in names if not os.path.lexists(parent / name))


def link_or_copy(files: Iterable[Path], folder: Path) -> None:
    for file in files:
        (folder / file.name).unlink(missing_ok=True)
        try:
            os.link(file.resolve(), folder / file.name)
        except OSError:
            shutil.copyfile(file, folder / file.name)


def remove(files: Iterable[Path], root: Path) -> None:
    for file in files:
        file.unlink(missing_ok=True)
        if file.parent != root:
            with suppress(OSError):  # Whatever else the owner keeps there stays.
                file.parent.rmdir()
