"""Small state files. Each is private, and a power cut never leaves one that is half believed.

So a file is replaced whole, and is either flushed to the disk or sealed with a checksum. Sealing
spares an SD card, and is for what may be lost. Everything here blocks.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from xxhash import xxh3_64_digest

Content = TypeVar("Content")

_CHECKSUM_BYTES = 8


def write_file(path: Path, content: bytes, *, flush: bool = True) -> None:
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)  # What a crash left may be a link, or open to others.
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        if flush:
            sync(draft)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if flush:
        sync(path.parent)


def write_json(path: Path, value: object) -> None:
    write_file(path, msgspec.json.encode(value))


def read_json(path: Path, kind: type[Content]) -> Content | None:
    """None for a file that is missing or damaged."""
    with suppress(OSError, ValueError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    return None


def write_sealed(path: Path, value: object) -> None:
    data = msgspec.json.encode(value)
    sealed = xxh3_64_digest(data) + data
    with suppress(OSError):
        if path.read_bytes() == sealed:
            return
    write_file(path, sealed, flush=False)


def read_sealed(path: Path, kind: type[Content]) -> Content | None:
    with suppress(OSError, ValueError):
        sealed = path.read_bytes()
        checksum, data = sealed[:_CHECKSUM_BYTES], sealed[_CHECKSUM_BYTES:]
        if checksum == xxh3_64_digest(data):
            return msgspec.json.decode(data, type=kind)
    return None


def write_in_place(path: Path, content: bytes, spare: int) -> None:
    """For a full disk, which has no room for a draft. It needs a checksum and a second copy."""
    path.touch(0o600)
    with path.open("r+b") as file:
        with suppress(OSError):  # What was set aside earlier may well do.
            os.posix_fallocate(file.fileno(), 0, len(content) + spare)
        # Blanks the rest of a longer one, which may hold a secret that has been removed.
        file.write(content.ljust(len(path.read_bytes().rstrip(b"\0")), b"\0"))
    sync(path)


def sync(path: Path) -> None:
    """Flush a file, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
