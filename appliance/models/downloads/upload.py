"""An import's bytes, which the owner sends: its files one after another, as they were announced."""

import asyncio
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from appliance.core.errors import InvalidRequestError
from appliance.models import disk
from appliance.models.sources.file_list import FileList

_WRITE_SIZE = 2**20
_SILENT_SECONDS = 120


class Upload:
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
            for offset in range(0, total, _WRITE_SIZE):
                size = min(total - offset, _WRITE_SIZE)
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
            async with asyncio.timeout(_SILENT_SECONDS):
                async for chunk in await asyncio.shield(self.content):
                    if chunk:
                        return chunk
        except TimeoutError:
            raise InvalidRequestError("The import's files stopped coming. Import again.") from None
        return b""
