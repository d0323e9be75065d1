"""Blocking work on the models folder, and the threads that the daemon has for it."""

import asyncio
import errno
import os
import shutil
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

from appliance.core.errors import DiskFullError, storage_error
from appliance.core.state_file import sync
from appliance.core.units import format_size
from appliance.models.formats.filenames import parts_of

T = TypeVar("T")

_DEPTH = 4
_UNFINISHED = (".part", ".partial", ".crdownload", ".filepart", ".tmp", ".incomplete")
# Not the loop's own pool, which chats need, and which a disk that does not answer would fill.
_THREADS = ThreadPoolExecutor(32, "models-disk")


async def run(work: Callable[..., T], *arguments: object) -> T:
    """The daemon's only way to the models' disk."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
    except OSError as error:
        raise storage_error(error) from error


async def uninterrupted(work: Awaitable[T]) -> T:
    """A cancel waits for `work` to end, so that it is not left half done, or writing on."""
    task, cancel = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel and not task.exception():
        raise cancel
    return task.result()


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


def inodes(groups: Mapping[Path, list[Path]]) -> dict[Path, object]:
    """Equal for two groups of files if they are links to the same ones, under the same names."""
    found: dict[Path, object] = {}
    for key, paths in groups.items():
        with suppress(OSError):
            found[key] = {(it.name, (status := it.stat()).st_dev, status.st_ino) for it in paths}
    return found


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


def move_in(staged: Path, parent: Path, name: str) -> Path:
    """Rename a folder to `name`, with a number if that is taken."""
    with suppress(OSError):  # An empty one is left when the owner deletes a model's file.
        (parent / name).rmdir()
    while True:
        target = unused_path(parent, name)
        try:
            return staged.rename(target)
        except OSError as error:  # Another install may have got there first.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) or not target.exists():
                raise


def write_at(path: Path, offset: int, content: bytes | bytearray) -> None:
    """Never creates the file: one that vanished must not come back without its start."""
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def link_or_copy(files: Iterable[Path], folder: Path, replaceable: Collection[Path] = ()) -> None:
    """Linux forbids a link to another user's file, such as one that came from Ollama's store.

    Its copy then takes its place among `replaceable`, so that it is copied once, and shared.
    """
    for file in files:
        (folder / file.name).unlink(missing_ok=True)
        try:
            os.link(file.resolve(), folder / file.name)
        except OSError:
            original = file.stat()  # The path may be another file's once the copy is done.
            _copy(file, folder / file.name)
            _relink(replaceable, original, folder / file.name)


def _copy(source: Path, target: Path) -> None:
    """With the same stamp, as a link would have."""
    shutil.copyfile(source, target)
    status = source.stat()
    with suppress(PermissionError):  # On FAT, every file belongs to the user who mounted it.
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    sync(target)


def _relink(paths: Iterable[Path], original: os.stat_result, copy: Path) -> None:
    """By renaming, so that each path has the whole file at every moment."""
    link = unused_path(copy.parent, ".link")
    for path in paths:
        with suppress(OSError):  # On a disk without hard links, each keeps what it has.
            if os.path.samestat(path.lstat(), original):
                os.link(copy, link)
                link.replace(path)
        link.unlink(missing_ok=True)


def remove(files: Iterable[Path], root: Path) -> None:
    for file in files:
        file.unlink(missing_ok=True)
        if file.parent != root:
            with suppress(OSError):  # Whatever else the owner keeps there stays.
                file.parent.rmdir()


def require_room(folder: Path, needed: float, work: str, promised_elsewhere: int = 0) -> None:
    free = max(0, shutil.disk_usage(folder).free - promised_elsewhere)
    if needed > free:
        raise DiskFullError(
            f"{work} needs {format_size(needed)} of disk, and {format_size(free)} is free. "
            "Remove a model with `rockling rm`, or point ROCKLING_MODELS at a larger disk."
        )
