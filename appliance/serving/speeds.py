"""How fast each model has read and written on each engine, as real requests have shown."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median

from msgspec import Struct

from appliance.core.state_file import read_json, write_json
from appliance.models.model import Model
from appliance.serving.tracker import RequestStats

SAVE_SECONDS = 3600
_SAMPLES = 9


class _Samples(Struct):
    # Of the file that was measured.
    stamp: str
    reading: list[float] = []
    writing: list[float] = []


class Speeds:
    """Kept in memory. To spare an SD card, `save` writes only what has changed, and is rare."""

    def __init__(self, file: Path, installed: Callable[[], Mapping[str, Model]]) -> None:
        self._file = file
        self._installed = installed
        # What is damaged will be measured again.
        self._models = read_json(file, dict[str, dict[str, _Samples]]) or {}
        self._changed = False

    def add(self, stats: RequestStats) -> None:
        """`stats` had the machine to itself."""
        reading, writing = stats.reading_speed, stats.writing_speed
        if not (stats.model and stats.engine and (reading or writing)):
            return
        engines = self._models.setdefault(stats.model, {})
        samples = engines.get(stats.engine)
        if samples is None or samples.stamp != stats.file_stamp:
            samples = engines[stats.engine] = _Samples(stats.file_stamp)
        for latest, speed in ((samples.reading, reading), (samples.writing, writing)):
            if speed:
                latest[:] = [*latest, speed][-_SAMPLES:]
        self._changed = True

    def of(self, model: Model) -> list[tuple[str, float | None, float | None]]:
        """Each engine, with the tokens a second that it reads and that it writes."""
        stamps = {file.stamp for file in model.files}
        return [
            (engine, _typical(samples.reading), _typical(samples.writing))
            for engine, samples in self._models.get(model.name, {}).items()
            if samples.stamp in stamps
        ]

    async def save(self) -> None:
        if self._changed:
            installed, self._changed = self._installed(), False
            self._models = {name: it for name, it in self._models.items() if name in installed}
            with suppress(OSError):
                await asyncio.to_thread(write_json, self._file, self._models)


def _typical(samples: list[float]) -> float | None:
    return round(median(samples), 1) if samples else None
