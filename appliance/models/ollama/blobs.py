"""Files that are known by their SHA-256: uploads that wait for a model, and installed ones."""

import asyncio
import hashlib
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import InvalidRequestError, NotFoundError, RequestTimeoutError
from appliance.models import disk
from appliance.models.downloads.assembly import link_installed
from appliance.models.downloads.staging import RESERVE, SILENT_SECONDS, WRITE_SIZE, Staging
from appliance.models.library import Library
from appliance.models.model import ModelFile
from appliance.models.ollama.definition import DIGEST

# A client makes its model as soon as the last file is there, or never.
_ABANDONED_SECONDS = 3600


def parse_digest(text: str) -> str:
    if match := re.fullmatch(DIGEST, text.lower()):
        return match[1]
    raise InvalidRequestError("A blob is named sha256: and 64 hexadecimal digits.", param="digest")


class Blobs:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._folder = Staging(library.folder).folder("blobs")

    async def place_for(self, sha256: str) -> Path:
        """Where an upload waits. A command on this machine may put a hard link there instead."""
        await self._library.require_disk()
        await disk.run(lambda: self._folder.mkdir(parents=True, exist_ok=True))
        return self._folder / sha256

    def installed(self, sha256: str) -> tuple[ModelFile, Path] | None:
        for file in self._library.all_files():
            for name, known in file.info.digests.items():
                if known == sha256 and not file.problem:
                    return file, file.path.with_name(name)
        return None

    async def has(self, sha256: str) -> bool:
        return bool(self.installed(sha256)) or await disk.run((self._folder / sha256).exists)

    async def receive(self, sha256: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        """`size` is 0 if the sender does not tell."""
        target, checksum = await self.place_for(sha256), hashlib.sha256()
        part = target.with_suffix(f".{secrets.token_hex(4)}.part")  # Two may send the same file.

        def append(block: bytes) -> None:
            with part.open("ab") as file:
                needed = max(size - file.tell(), len(block)) + RESERVE
                disk.require_room(self._folder, needed, "This upload")
                file.write(block)
            checksum.update(block)

        try:
            async for block in _blocks(chunks):
                await disk.uninterrupted(disk.run(append, block))
            if checksum.hexdigest() != sha256:
                raise InvalidRequestError(
                    f"What arrived has the digest sha256:{checksum.hexdigest()}. Send it again.",
                    param="digest",
                )
            await disk.run(part.rename, target)
        finally:
            await disk.run(lambda: part.unlink(missing_ok=True))

    async def take(self, sha256: str, target: Path) -> Path:
        """Move it to `target`. One that is installed is linked, and keeps the name that it has,
        since only models with the same files under the same names share a worker.
        """
        installed = self.installed(sha256)
        target = target.with_name(installed[1].name) if installed else target
        await require_unused(target)
        if await disk.run((self._folder / sha256).exists):
            await disk.run((self._folder / sha256).rename, target)
        elif installed:
            await link_installed(self._library, [installed[1]], target.parent)
        else:
            raise absent(sha256)
        return target

    async def sweep(self) -> None:
        await disk.run(self._sweep)

    def _sweep(self) -> None:
        with suppress(OSError):
            paths = list(self._folder.iterdir())
            if all(path.stat().st_ctime < time.time() - _ABANDONED_SECONDS for path in paths):
                for path in paths:
                    path.unlink()


async def require_unused(path: Path) -> None:
    """What lies there may be a hard link, and to write to it would change another model."""
    if await disk.run(path.exists):
        raise InvalidRequestError(f"Two of the files are called {path.name}. Leave one out.")


def absent(sha256: str) -> NotFoundError:
    return NotFoundError(f"There is no blob sha256:{sha256}. Send it to /api/blobs first.")


async def _blocks(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    buffer = bytearray()
    while True:
        try:
            chunk = await asyncio.wait_for(anext(chunks, None), SILENT_SECONDS)
        except TimeoutError:
            raise RequestTimeoutError("The file stopped coming. Send it again.") from None
        buffer += chunk or b""
        if chunk is None or len(buffer) >= WRITE_SIZE:
            yield bytes(buffer)
            buffer.clear()
        if chunk is None:
            return
