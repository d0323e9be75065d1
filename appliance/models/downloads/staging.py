"""The hidden folder in which a download's files gather, on the same disk as the models."""

import shutil
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import DiskFullError
from appliance.core.units import MB, format_size
from appliance.models.quants import QUANTS
from appliance.models.sources.file_list import FileList

# The database and the system log need room to go on working.
_RESERVE = 64 * MB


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
        needed = size + converted - self.held(download_id) + _RESERVE
        free = max(0, shutil.disk_usage(self._root).free - promised_elsewhere)
        if needed > free:
            raise DiskFullError(
                f"This model needs {format_size(needed)} of disk while it is installed, and "
                f"{format_size(free)} is free. Remove one with `rockling rm`, or point "
                "ROCKLING_MODELS at a larger disk."
            )
        self.folder(download_id).mkdir(exist_ok=True)

    def clear(self, download_id: str) -> None:
        shutil.rmtree(self.folder(download_id), ignore_errors=True)

    def clear_all_but(self, download_ids: set[str]) -> None:
        for folder in self._root.glob("*/"):
            if folder.name not in download_ids:
                self.clear(folder.name)
