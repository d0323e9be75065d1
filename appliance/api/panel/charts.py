"""The history of a reading as SVG paths, in a box that is WIDTH wide and 100 high."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from appliance.board.history import Sample

WIDTH = 120


class Trace(NamedTuple):
    line: str
    area: str


class Chart(NamedTuple):
    # One for each core, if the reading has several.
    traces: list[Trace]
    peak: float | None


def chart(samples: Sequence[Sample], reading: str, seconds: int, top: float) -> Chart:
    """The last `seconds`. A column shows its highest sample, so that no peak is lost."""
    start = time.time() - seconds
    series: dict[int, dict[int, float]] = {}
    for sample in samples:
        if (value := getattr(sample, reading)) is None:
            continue
        x = min(max(round((sample.time - start) / seconds * WIDTH), 0), WIDTH)
        for core, height in enumerate(value if isinstance(value, list) else [value]):
            columns = series.setdefault(core, {})
            columns[x] = max(height, columns.get(x, height))
    peak = max((max(columns.values()) for columns in series.values()), default=None)
    return Chart([_trace(columns, top or 1) for columns in series.values()], peak)


def _trace(columns: dict[int, float], top: float) -> Trace:
    """The line breaks where the daemon was not running."""
    runs: list[list[int]] = []
    for x in sorted(columns):
        if runs and x == runs[-1][-1] + 1:
            runs[-1].append(x)
        else:
            runs.append([x])
    line = area = ""
    for run in runs:
        points = " ".join(f"{x},{100 - 100 * min(max(columns[x] / top, 0), 1):.0f}" for x in run)
        line += f"M{points}h0"  # With round caps, `h0` makes a lone sample a dot.
        area += f"M{run[0]},101 {points}V101z"
    return Trace(line, area)
