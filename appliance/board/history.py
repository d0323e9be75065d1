"""A day of readings. It lives in memory, and is written only when the daemon stops."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Literal

import msgspec
from msgspec import Struct

from appliance.board.readings import Readings, Sensors

Span = Literal["hour", "day"]

SAMPLE_SECONDS = 10
_DAY_STEP = 300
STEPS: dict[Span, int] = {"hour": SAMPLE_SECONDS, "day": _DAY_STEP}
_SECONDS: dict[Span, int] = {"hour": 3600, "day": 86400}


class Sample(Struct, frozen=True):
    time: int
    cpu_load: float | None
    npu_load: list[float] | None
    memory_used: int
    disk_used: int | None
    # Of the hottest zone.
    temperature: float | None
    throttled: bool | None


class History:
    def __init__(self, sensors: Sensors, file: Path) -> None:
        self._sensors = sensors
        self._file = file
        self._samples: dict[Span, deque[Sample]] = {
            "hour": deque(maxlen=_SECONDS["hour"] // SAMPLE_SECONDS),
            "day": deque(maxlen=_SECONDS["day"] // _DAY_STEP),
        }
        with suppress(OSError, ValueError):  # A damaged history is no history.
            saved = msgspec.json.decode(file.read_bytes(), type=dict[Span, list[Sample]])
            for span, samples in saved.items():
                self._samples[span] += samples

    async def sample(self) -> None:
        self.add(await asyncio.to_thread(self._sensors.read), int(time.time()))

    def add(self, readings: Readings, now: int) -> None:
        for samples in self._samples.values():  # A board without a battery may set its clock back.
            while samples and samples[-1].time > now:
                samples.pop()
        hour, day = self._samples["hour"], self._samples["day"]
        hour.append(_sample(readings, now))
        start = now - now % _DAY_STEP
        if day and day[-1].time == start:
            day.pop()
        day.append(_merged([sample for sample in hour if sample.time >= start], start))

    def last(self, span: Span, now: float) -> list[Sample]:
        return [sample for sample in self._samples[span] if now - sample.time < _SECONDS[span]]

    def save(self) -> None:
        with suppress(OSError):
            samples = {span: list(samples) for span, samples in self._samples.items()}
            self._file.write_bytes(msgspec.json.encode(samples))


def _sample(readings: Readings, now: int) -> Sample:
    memory, disk = readings.memory, readings.disk
    return Sample(
        time=now,
        cpu_load=_mean(readings.cpu.load or ()),
        npu_load=[float(share) for share in readings.npu.load or ()] or None,
        memory_used=memory.total - memory.available,
        disk_used=disk.total - disk.available if disk else None,
        temperature=max(readings.temperatures.values(), default=None),
        throttled=readings.throttled,
    )


def _merged(samples: Sequence[Sample], start: int) -> Sample:
    """Loads are averaged. Of the rest the worst is kept, because a peak is what does harm."""
    cores = zip(*(sample.npu_load for sample in samples if sample.npu_load), strict=False)
    return Sample(
        time=start,
        cpu_load=_mean(sample.cpu_load for sample in samples),
        npu_load=[round(fmean(core), 1) for core in cores] or None,
        memory_used=max(sample.memory_used for sample in samples),
        disk_used=samples[-1].disk_used,
        temperature=max(
            (s.temperature for s in samples if s.temperature is not None), default=None
        ),
        throttled=max((s.throttled for s in samples if s.throttled is not None), default=None),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 1) if known else None
