"""Bringing one file to disk whole, however often the network or the daemon fails."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx

from appliance.core.state_file import sync
from appliance.core.units import MB
from appliance.models import disk
from appliance.models.sources import http
from appliance.models.sources.file_list import RemoteFile, safe_name

T = TypeVar("T")

# Bounds what a power cut loses, and how long a cancel waits for a slow card.
_SYNC_EVERY = 32 * MB


async def fetch(
    client: httpx.AsyncClient,
    file: RemoteFile,
    folder: Path,
    progress: Callable[[int], None],
    on_retry: Callable[[str], None],
    policy: http.RetryPolicy = http.BACKGROUND,
) -> None:
    """Make `folder/<name>` exist. `progress` hears how many of its bytes are held."""
    part = _PartialFile(file, folder)
    if (size := await _on_disk(part.published_size)) is not None:
        progress(size)
        return
    await _on_disk(part.open)
    while await _on_disk(part.recover_block):
        pass
    progress(part.size)
    retrier = http.Retrier(policy, on_retry)
    with http.already_found():
        await retrier.run(_Transfer(client, part, progress, retrier, part.size).attempt)
    await _on_disk(part.publish)


async def discard(file: RemoteFile, folder: Path) -> None:
    """Remove what `fetch` has brought, even if it was finished."""
    await _on_disk(_PartialFile(file, folder).remove)


@dataclass
class _Transfer:
    client: httpx.AsyncClient
    part: "_PartialFile"
    progress: Callable[[int], None]
    retrier: http.Retrier
    furthest: int
    damaged_before: bool = False

    async def attempt(self) -> None:
        file, part = self.part.file, self.part
        if file.size is not None and part.size > file.size:
            await _on_disk(part.restart)
        # Without a digest, only the server can say that a full part is still current.
        if part.size != file.size or not part.expected_digest:
            policy, headers = self.retrier.policy, self._resume_headers()
            async with http.request(self.client, file.url, file.name, policy, headers) as reply:
                await self._receive(reply, await self._align(reply))
        if not part.intact:
            await self._reject_damage()

    def _resume_headers(self) -> dict[str, str]:
        part = self.part
        if part.size and part.expected_digest:
            return {"Range": f"bytes={part.size}-"}
        if part.size and part.version:
            return {"Range": f"bytes={part.size}-", "If-Range": part.version}
        return {}

    async def _align(self, reply: httpx.Response) -> int | None:
        """Make the part end where the reply begins, and return the size of the whole."""
        part = self.part
        version = None if part.expected_digest else _version(reply)
        if reply.status_code == 200:
            size = self._agreed_size(http.content_length(reply))
            await _on_disk(part.restart, version)
            return size
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
        if span and int(span[1]) == part.size and version in (None, part.version):
            return self._agreed_size(None if span[2] == "*" else int(span[2]))
        await _on_disk(part.restart)
        raise http.TransientError(
            f"The server could not continue {part.file.name} where it stopped"
        )

    def _agreed_size(self, announced: int | None) -> int | None:
        listed = self.part.file.size
        if listed is not None and announced not in (None, listed):
            raise self._wrong_size()
        return announced if listed is None else listed

    async def _receive(self, reply: httpx.Response, size: int | None) -> None:
        part = self.part
        async for chunk in reply.aiter_raw():
            if size is not None and part.size + len(chunk) > size:
                await _on_disk(part.remove)
                raise self._wrong_size()
            await _on_disk(part.append, chunk)
            self.progress(part.size)
            # Fetching the same bytes again is no progress, or a bad server could loop forever.
            if part.size > self.furthest:
                self.furthest = part.size
                self.retrier.reset()
        if size is not None and part.size < size:
            raise http.TransientError(f"The server stopped short of the end of {part.file.name}")

    async def _reject_damage(self) -> None:
        """Once may be the network or an old part. Twice is the source."""
        await _on_disk(self.part.remove)
        self.progress(0)
        if self.damaged_before:
            raise http.MismatchError(
                f"{self.part.file.name} arrived twice with the wrong checksum and was discarded. "
                "The source's copy may be damaged: try later, or use another source."
            )
        self.damaged_before, self.furthest = True, 0
        self.retrier.reset()
        raise http.TransientError(f"{self.part.file.name} arrived with the wrong checksum")

    def _wrong_size(self) -> http.MismatchError:
        return http.MismatchError(
            f"What the server sends as {self.part.file.name} is not of the size that it listed. "
            "The file has changed, or a sign-in page is in the way. Pull it again."
        )


def _version(reply: httpx.Response) -> str | None:
    """What If-Range accepts as the name of this content: a strong ETag, or else a date."""
    tag = reply.headers.get("ETag", "")
    version: str = tag if tag.startswith('"') else reply.headers.get("Last-Modified", "")
    return version if version and version.isascii() else None


class _PartialFile:
    """An unfinished file on disk, with the running digest of what it holds. Methods block."""

    def __init__(self, file: RemoteFile, folder: Path) -> None:
        self.file = file
        self.expected_digest = file.sha256 or file.git_sha1
        self._target = folder / safe_name(file.name)
        self._path = folder / f"{file.name}.part"
        self._version_path = folder / f".{file.name}.version"
        self.version: str | None
        self._forget()

    @property
    def intact(self) -> bool:
        return self.expected_digest in (None, self._digest.hexdigest())

    def published_size(self) -> int | None:
        return self._target.stat().st_size if self._target.exists() else None

    def open(self) -> None:
        self._path.touch()
        with suppress(FileNotFoundError):
            self.version = self._version_path.read_text("ascii", errors="ignore")

    def recover_block(self) -> bool:
        """Take over some of what an earlier run left behind. False once there is no more."""
        with self._path.open("rb") as stream:
            stream.seek(self.size)
            block = stream.read(MB)
        self._count(block)
        return bool(block)

    def restart(self, version: str | None = None) -> None:
        """Drop all bytes. `version` is the server's name for the content that follows."""
        # In this order, so that old bytes never stand beside a new version.
        self.remove()
        self._path.touch()
        if version:
            self._version_path.write_text(version, "ascii")
        self.version = version

    def append(self, chunk: bytes) -> None:
        disk.write_at(self._path, self.size, chunk)
        self._count(chunk)
        if self.size % _SYNC_EVERY < len(chunk):
            sync(self._path)

    def publish(self) -> None:
        sync(self._path)
        self._version_path.unlink(missing_ok=True)
        self._path.replace(self._target)
        sync(self._target.parent)

    def remove(self) -> None:
        for path in (self._path, self._version_path, self._target):
            path.unlink(missing_ok=True)
        self._forget()

    def _forget(self) -> None:
        self.size = 0
        self.version = None
        if self.file.sha256 or not self.file.git_sha1:
            self._digest = hashlib.sha256()
        else:
            self._digest = hashlib.sha1(f"blob {self.file.size}\0".encode())

    def _count(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)


async def _on_disk(step: Callable[..., T], *arguments: object) -> T:
    """For a short step. A cancel waits for it, so nothing writes afterwards."""
    return await disk.uninterrupted(disk.run(step, *arguments))
