"""Bringing one file to disk whole, however often the network or the daemon fails."""

import re
from collections.abc import Callable
from pathlib import Path

import httpx

from appliance.models.sources.file_list import RemoteFile
from appliance.models.sources.http import MismatchError, already_found, content_length, request
from appliance.models.sources.partial import PartialFile
from appliance.models.sources.retry import BACKGROUND, Retrier, RetryPolicy, TransientError


async def fetch(
    client: httpx.AsyncClient,
    file: RemoteFile,
    folder: Path,
    progress: Callable[[int], None],
    on_retry: Callable[[str], None],
    policy: RetryPolicy = BACKGROUND,
) -> None:
    """Make `folder/<name>` exist. `progress` hears how many of its bytes are held."""
    part = PartialFile(file, folder)
    if (size := await part.published_size()) is not None:
        progress(size)
        return
    await part.recover()
    progress(part.size)
    with already_found():
        await _Transfer(client, file, part, progress, on_retry, policy).run()
    await part.publish()


class _Transfer:
    def __init__(
        self,
        client: httpx.AsyncClient,
        file: RemoteFile,
        part: PartialFile,
        progress: Callable[[int], None],
        on_retry: Callable[[str], None],
        policy: RetryPolicy,
    ) -> None:
        self._client = client
        self._file = file
        self._part = part
        self._progress = progress
        self._policy = policy
        self._retrier = Retrier(policy, on_retry)
        self._furthest = part.size
        self._damaged_before = False

    async def run(self) -> None:
        await self._retrier.run(self._attempt)

    async def _attempt(self) -> None:
        file, part = self._file, self._part
        if file.size is not None and part.size > file.size:
            await part.restart()
        # Without a digest, only the server can say that a full part is still current.
        if part.size != file.size or not part.expected_digest:
            headers = self._resume_headers()
            async with request(self._client, file.url, file.name, self._policy, headers) as reply:
                await self._receive(reply, await self._align(reply))
        if not part.intact:
            await self._reject_damage()

    def _resume_headers(self) -> dict[str, str]:
        part = self._part
        if part.size and part.expected_digest:
            return {"Range": f"bytes={part.size}-"}
        if part.size and part.version:
            return {"Range": f"bytes={part.size}-", "If-Range": part.version}
        return {}

    async def _align(self, reply: httpx.Response) -> int | None:
        """Make the part end where the reply begins, and return the size of the whole."""
        part = self._part
        version = None if part.expected_digest else _version(reply)
        if reply.status_code == 200:
            size = self._agreed_size(content_length(reply))
            await part.restart(version)
            return size
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
        if span and int(span[1]) == part.size and version in (None, part.version):
            return self._agreed_size(None if span[2] == "*" else int(span[2]))
        await part.restart()
        raise TransientError(f"The server could not continue {self._file.name} where it stopped")

    def _agreed_size(self, announced: int | None) -> int | None:
        listed = self._file.size
        if listed is not None and announced not in (None, listed):
            raise self._wrong_size()
        return announced if listed is None else listed

    async def _receive(self, reply: httpx.Response, size: int | None) -> None:
        part = self._part
        async for chunk in reply.aiter_raw():
            if size is not None and part.size + len(chunk) > size:
                await part.remove()
                raise self._wrong_size()
            await part.append(chunk)
            self._progress(part.size)
            # Fetching the same bytes again is no progress, or a bad server could loop forever.
            if part.size > self._furthest:
                self._furthest = part.size
                self._retrier.reset()
        if size is not None and part.size < size:
            raise TransientError(f"The server stopped short of the end of {self._file.name}")

    async def _reject_damage(self) -> None:
        """Once may be the network or an old part. Twice is the source."""
        await self._part.remove()
        self._progress(0)
        if self._damaged_before:
            raise MismatchError(
                f"{self._file.name} arrived twice with the wrong checksum and was discarded. "
                "The source's copy may be damaged: try later, or use another source."
            )
        self._damaged_before, self._furthest = True, 0
        self._retrier.reset()
        raise TransientError(f"{self._file.name} arrived with the wrong checksum")

    def _wrong_size(self) -> MismatchError:
        return MismatchError(
            f"What the server sends as {self._file.name} is not of the size that it listed. "
            "The file has changed, or a sign-in page is in the way. Pull it again."
        )


def _version(reply: httpx.Response) -> str | None:
    """What If-Range accepts as the name of this content: a strong ETag, or else a date."""
    tag = reply.headers.get("ETag", "")
    version: str = tag if tag.startswith('"') else reply.headers.get("Last-Modified", "")
    return version if version and version.isascii() else None
