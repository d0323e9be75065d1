"""A day of readings. It lives in memory, and is written only when the daemon stops."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from appliance.board.boot import uptime
from appliance.board.readings import Readings, Sensors
from appliance.core.state_file import read_json, write_json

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
    """This run's samples are timed by a clock that never steps, and dated only as they are shown.

    So they move with the wall clock when that is set, and cannot displace those of earlier runs.
    """

    def __init__(self, sensors: Sensors, file: Path) -> None:
        self._sensors = sensors
        self._file = file
        self._booted = _boot_time()
        self._samples: dict[Span, deque[Sample]] = {
            span: deque(maxlen=_SECONDS[span] // step) for span, step in STEPS.items()
        }
        self._first: float = math.inf
        self._earlier = read_json(file, dict[Span, list[Sample]]) or {}

    async def sample(self) -> None:
        readings = await asyncio.to_thread(self._sensors.read)
        self.add(readings, int(self._booted + uptime()))

    def add(self, readings: Readings, now: int) -> None:
        """`now` is what the wall clock would say, had it not been set since the start."""
        self._first = min(self._first, now)
        hour, day = self._samples["hour"], self._samples["day"]
        hour.append(_sample(readings, now))
        start = now - now % _DAY_STEP
        if day and day[-1].time == start:
            day.pop()
        day.append(_merged([sample for sample in hour if sample.time >= start], start))

    def last(self, span: Span, now: float) -> list[Sample]:
        return [it for it in self._dated(span, now) if now - it.time < _SECONDS[span]]

    def save(self) -> None:
        with suppress(OSError):
            samples = {
                span: self._dated(span)[-_SECONDS[span] // step :] for span, step in STEPS.items()
            }
            write_json(self._file, samples)

    def _dated(self, span: Span, now: float = math.inf) -> list[Sample]:
        """After a boot in the past, earlier runs lie in the future until the clock is set."""
        step = round(_boot_time() - self._booted)
        began = min(self._first + step, now)  # Its first sample may be yet to come.
        samples = [it for it in self._earlier.get(span, ()) if it.time <= began]
        samples += (replace(it, time=it.time + step) for it in self._samples[span])
        if span == "hour":
            return samples
        points = groupby(samples, lambda it: it.time - it.time % _DAY_STEP)
        return [_merged(list(parts), start) for start, parts in points]


def _boot_time() -> float:
    return time.time() - uptime()


def _sample(readings: Readings, now: int) -> Sample:
    memory, disk = readings.memory, readings.disk
    return Sample(
        time=now,
        cpu_load=_mean(readings.cpu.load or ()),
        npu_load=[float(share) for share in readings.npu.load or ()] or None,
        memory_used=memory.total - memory.available,
        disk_used=disk.used if disk else None,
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
