"""The hidden folder in which a download's files gather, on the same disk as the models."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

from appliance.errors import DiskFullError, InvalidRequestError
from appliance.models.quants import QUANTS
from appliance.models.sources.offer import Offer
from appliance.units import MB, format_size

# The database and the system log need room to go on working.
_RESERVE = 64 * MB
_WRITE_SIZE = 2**20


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

    def open(self, download_id: str, offer: Offer, promised_elsewhere: int) -> None:
        """Make the folder, provided that the disk can take all that will be put in it."""
        self.folder(download_id).mkdir(parents=True, exist_ok=True)
        size = sum(file.size or 0 for file in offer.files)
        # Converting takes a 16-bit copy, and then a smaller one.
        converted = size * (1 + QUANTS[offer.quant].bits % 16 / 16) if offer.quant else 0
        needed = size + converted - self.held(download_id) + _RESERVE
        free = max(0, shutil.disk_usage(self._root).free - promised_elsewhere)
        if needed > free:
            raise DiskFullError(
                f"This model needs {format_size(needed)} of disk while it is installed, and "
                f"{format_size(free)} is free. Remove one with `rockling rm`, or point "
                "ROCKLING_MODELS at a larger disk."
            )

    def clear(self, download_id: str) -> None:
        shutil.rmtree(self.folder(download_id), ignore_errors=True)

    def clear_all_but(self, download_ids: set[str]) -> None:
        for folder in self._root.glob("*/"):
            if folder.name not in download_ids:
                self.clear(folder.name)


async def receive_files(
    content: AsyncIterator[bytes], offer: Offer, folder: Path, progress: Callable[[int], None]
) -> None:
    """Split `content` into the offer's files, which it holds one after another."""
    buffer, received = bytearray(), 0
    for file in offer.files:
        remaining = file.size or 0
        with await asyncio.to_thread((folder / file.name).open, "wb") as target:
            while remaining:
                size = min(remaining, _WRITE_SIZE)
                while len(buffer) < size:
                    buffer += await _next_chunk(content, file.name)
                await asyncio.to_thread(target.write, buffer[:size])
                del buffer[:size]
                remaining, received = remaining - size, received + size
                progress(received)
    if buffer or await anext(content, None) is not None:
        raise InvalidRequestError(
            "More was sent than announced. Import again once the file is whole."
        )


async def _next_chunk(content: AsyncIterator[bytes], name: str) -> bytes:
    chunk = await anext(content, None)
    if chunk is None:
        raise InvalidRequestError(f"The copy of {name} was cut short. Import it again.")
    return chunk
