"""The hidden folder beside the models in which a download's files gather, and uploads into it."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import InvalidRequestError
from appliance.core.units import MB
from appliance.models import disk
from appliance.models.quants import QUANTS
from appliance.models.sources.file_list import FileList

# The database and the system log need room to go on working.
RESERVE = 64 * MB

WRITE_SIZE = 2**20
SILENT_SECONDS = 120


class Staging:
    def __init__(self, models: Path) -> None:
        self._root = models / ".incoming"

    def folder(self, download_id: str) -> Path:
        return self._root / download_id

    def held(self, download_id: str) -> int:
        size = 0
        with suppress(OSError):
            for path in self.folder(download_id).iterdir():
                size += path.stat().st_size
        return size

    def open(self, download_id: str, file_list: FileList, promised_elsewhere: int) -> None:
        """Make the folder, provided that the disk can take all that will be put in it."""
        self._root.mkdir(parents=True, exist_ok=True)
        size = sum(file.size or 0 for file in file_list.files)
        # Converting takes a 16-bit copy, and then a smaller one.
        converted = size * (1 + QUANTS[file_list.quant] % 16 / 16) if file_list.quant else 0
        needed = size + converted - self.held(download_id) + RESERVE
        disk.require_room(self._root, needed, "Installing this model", promised_elsewhere)
        self.folder(download_id).mkdir(exist_ok=True)

    def clear(self, download_id: str) -> None:
        shutil.rmtree(self.folder(download_id), ignore_errors=True)

    def clear_all_but(self, download_ids: set[str]) -> None:
        for folder in self._root.glob("*/"):
            if folder.name not in download_ids:
                self.clear(folder.name)


class Upload:
    """An import's bytes: its files one after another, as the owner has announced them."""

    def __init__(self) -> None:
        self.content: asyncio.Future[AsyncIterator[bytes]] = asyncio.Future()
        self.received: asyncio.Future[None] = asyncio.Future()

    async def save(
        self, file_list: FileList, folder: Path, progress: Callable[[int], None]
    ) -> None:
        buffer, saved = bytearray(), 0
        for file in file_list.files:
            path, total = folder / file.name, file.size or 0
            await disk.run(path.write_bytes, b"")
            for offset in range(0, total, WRITE_SIZE):
                size = min(total - offset, WRITE_SIZE)
                while len(buffer) < size:
                    if not (chunk := await self._next_chunk()):
                        raise InvalidRequestError(f"{file.name} was cut short. Import it again.")
                    buffer += chunk
                await disk.run(disk.write_at, path, offset, buffer[:size])
                del buffer[:size]
                saved += size
                progress(saved)
        if buffer or await self._next_chunk():
            raise InvalidRequestError(
                "A file grew while it was copied. Import it once it is whole."
            )
        self.received.set_result(None)

    async def _next_chunk(self) -> bytes:
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                async for chunk in await asyncio.shield(self.content):
                    if chunk:
                        return chunk
        except TimeoutError:
            raise InvalidRequestError("The import's files stopped coming. Import again.") from None
        return b""
