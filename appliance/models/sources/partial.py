"""A download's unfinished file on disk, with the running digest of what it holds."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from appliance.core.state_file import sync
from appliance.core.units import MB
from appliance.models import disk
from appliance.models.sources.file_list import RemoteFile, safe_name

T = TypeVar("T")

# Bounds what a power cut loses, and how long a cancel waits for a slow card.
_SYNC_EVERY = 32 * MB


class PartialFile:
    def __init__(self, file: RemoteFile, folder: Path) -> None:
        self._file = file
        self._target = folder / safe_name(file.name)
        self._path = folder / f"{file.name}.part"
        self._version_path = folder / f".{file.name}.version"
        self._forget()

    @property
    def expected_digest(self) -> str | None:
        return self._file.sha256 or self._file.git_sha1

    @property
    def intact(self) -> bool:
        return self.expected_digest in (None, self._digest.hexdigest())

    async def published_size(self) -> int | None:
        return await _on_disk(
            lambda: self._target.stat().st_size if self._target.exists() else None
        )

    async def recover(self) -> None:
        """Take over what an earlier run left behind."""
        await _on_disk(self._open)
        while await _on_disk(self._absorb_block):
            pass

    async def restart(self, version: str | None = None) -> None:
        """Drop all bytes. `version` is the server's name for the content that follows."""
        await _on_disk(lambda: self._restart(version))

    async def append(self, chunk: bytes) -> None:
        await _on_disk(lambda: self._append(chunk))

    async def publish(self) -> None:
        await _on_disk(self._publish)

    async def remove(self) -> None:
        await _on_disk(self._remove)

    async def discard(self) -> None:
        """Remove the file, even if it was finished."""
        await self.remove()
        await _on_disk(lambda: self._target.unlink(missing_ok=True))

    def _forget(self) -> None:
        self.size = 0
        self.version: str | None = None
        if self._file.sha256 or not self._file.git_sha1:
            self._digest = hashlib.sha256()
        else:
            self._digest = hashlib.sha1(f"blob {self._file.size}\0".encode())

    def _open(self) -> None:
        self._path.touch()
        with suppress(FileNotFoundError):
            self.version = self._version_path.read_text("ascii", errors="ignore")

    def _absorb_block(self) -> bool:
        with self._path.open("rb") as stream:
            stream.seek(self.size)
            block = stream.read(MB)
        self._count(block)
        return bool(block)

    def _count(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)

    def _restart(self, version: str | None) -> None:
        # In this order, so that old bytes never stand beside a new version.
        self._remove()
        self._path.touch()
        if version:
            self._version_path.write_text(version, "ascii")
        self.version = version

    def _append(self, chunk: bytes) -> None:
        disk.write_at(self._path, self.size, chunk)
        self._count(chunk)
        if self.size % _SYNC_EVERY < len(chunk):
            sync(self._path)

    def _publish(self) -> None:
        sync(self._path)
        self._version_path.unlink(missing_ok=True)
        self._path.replace(self._target)
        sync(self._target.parent)

    def _remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)
        self._forget()


async def _on_disk(step: Callable[[], T]) -> T:
    return await disk.uninterrupted(disk.run(step))
