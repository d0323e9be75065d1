"""The history of a reading as SVG paths, in a box that is WIDTH wide and 100 high."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from appliance.board.history import STEPS, Sample, Span

WIDTH = 120


class Trace(NamedTuple):
    line: str
    area: str


class Chart(NamedTuple):
    # One for each core, if the reading has several.
    traces: list[Trace]
    peak: float | None
    peak_time: int | None


class Timeline:
    """A history that is younger than its span fills the width all the same."""

    def __init__(self, samples: Sequence[Sample], span: Span) -> None:
        start, end = (samples[0].time, samples[-1].time) if samples else (0, 0)
        step = STEPS[span]
        self.end = end
        self.seconds = max(end - start, step)
        self._columns = [
            (round(WIDTH - (end - it.time) / self.seconds * WIDTH), it) for it in samples
        ]
        # Samples that lie further apart than this had a stopped daemon between them.
        self._reach = math.ceil(1.5 * step / self.seconds * WIDTH)

    def chart(self, reading: str, top: float, now: float | None = None) -> Chart:
        """A column shows its highest sample, so that no peak is lost. `now` has no sample yet."""
        series: dict[int, dict[int, float]] = {}
        peak: float | None = None
        peak_time = None
        for x, sample in self._columns:
            if (value := getattr(sample, reading)) is None:
                continue
            for core, height in enumerate(value if isinstance(value, list) else [value]):
                heights = series.setdefault(core, {})
                heights[x] = max(height, heights.get(x, height))
                if peak is None or height > peak:
                    peak, peak_time = height, sample.time
        if peak is not None and now is not None and now > peak:
            peak, peak_time = now, int(time.time())
        traces = [self._trace(heights, top or 1) for heights in series.values()]
        return Chart(traces, peak, peak_time)

    @property
    def throttled(self) -> str:
        """A band over each time that heat slowed the board, wide enough to see for one sample."""
        hot = sorted({x for x, sample in self._columns if sample.throttled})
        return "".join(
            f"M{run[0] - 1},-4H{run[-1] + 1}V101H{run[0] - 1}z" for run in self._runs(hot)
        )

    def _runs(self, columns: Iterable[int]) -> list[list[int]]:
        runs: list[list[int]] = []
        for x in columns:
            if runs and x - runs[-1][-1] <= self._reach:
                runs[-1].append(x)
            else:
                runs.append([x])
        return runs

    def _trace(self, heights: dict[int, float], top: float) -> Trace:
        line = area = ""
        for run in self._runs(heights):
            points = " ".join(
                f"{x},{100 - 100 * min(max(heights[x] / top, 0), 1):.0f}" for x in run
            )
            line += f"M{points}h0"  # With round caps, `h0` makes a lone sample a dot.
            area += f"M{run[0]},101 {points}V101z"
        return Trace(line, area)
