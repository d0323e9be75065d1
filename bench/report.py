"""A run's results, as Markdown for people and JSON for programs."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from bench.errors import BenchError
from bench.results import Figure, Results, Series, Summary, ratio
from bench.servers.rockling import Rockling

_SPREAD = "Each figure is a median, with the lowest and highest sample in brackets."
_RATIOS = (
    "Rockling's speed as a multiple of each peer's, so more is better; for `memory`, its size, so "
    "less is. Each is the median of the ratios of the single rounds. For `busy` it is of the "
    "single samples, so that the brackets span a peer's best case and its worst."
)


@dataclass
class Report:
    setup: dict[str, str]
    compared: Results = field(default_factory=dict)
    footprints: Results = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return any(error.verdict == BenchError.verdict for _, _, error in self._errors())

    def markdown(self) -> str:
        blocks = ["\n".join(f"- {name}: {one_line(fact)}" for name, fact in self.setup.items())]
        if self.compared:
            blocks += [_SPREAD, _figure_table(self.compared)]
        if any(_ratios(figure, servers) for figure, servers in self.compared.items()):
            blocks += [_RATIOS, _ratio_table(self.compared)]
        if self.footprints:
            blocks += ["The daemon by itself:", _figure_table(self.footprints)]
        if notes := [
            f"- {server}, `{figure.scenario}`, {error.verdict}: {one_line(str(error))}"
            for figure, server, error in self._errors()
        ]:
            blocks.append("\n".join(notes))
        return "\n\n".join(blocks)

    def json(self) -> bytes:
        figures = [
            {
                "scenario": figure.scenario,
                "figure": figure.label,
                "servers": {name: _series_json(series) for name, series in servers.items()},
                "ratios": _ratios(figure, servers),
            }
            for figure, servers in (self.compared | self.footprints).items()
        ]
        return msgspec.json.format(msgspec.json.encode({"setup": self.setup, "figures": figures}))

    def _errors(self) -> Iterator[tuple[Figure, str, BenchError]]:
        for figure, servers in (self.compared | self.footprints).items():
            for server, series in servers.items():
                if series.error:
                    yield figure, server, series.error


def this_machine() -> str:
    # Arm kernels often name no processor.
    names = re.findall(r"^model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def _ratios(figure: Figure, servers: dict[str, Series]) -> dict[str, Summary | None]:
    if (ours := servers.get(Rockling.name)) is None:
        return {}
    return {peer: ratio(figure, ours, s) for peer, s in servers.items() if peer != Rockling.name}


def _series_json(series: Series) -> dict[str, object]:
    if series.error:
        return {"verdict": series.error.verdict, "reason": str(series.error)}
    return {"summary": series.summary, "rounds": series.rounds}


def _figure_table(results: Results) -> str:
    return table(
        [
            {"Scenario": figure.scenario, "Figure": figure.label}
            | {server: _cell(series) for server, series in servers.items()}
            for figure, servers in results.items()
        ]
    )


def _ratio_table(results: Results) -> str:
    return table(
        [
            {"Scenario": figure.scenario}
            | {peer: shown(times, decimals=2) for peer, times in _ratios(figure, servers).items()}
            for figure, servers in results.items()
        ]
    )


def _cell(series: Series) -> str:
    if series.error:
        return series.error.verdict
    summary = series.summary
    return shown(summary, decimals=1 if summary and summary.median < 20 else 0)


def shown(summary: Summary | None, decimals: int) -> str:
    if summary is None:
        return "-"
    median, low, high = (f"{n:,.{decimals}f}" for n in (summary.median, summary.low, summary.high))
    return median if low == high else f"{median} ({low}-{high})"


def table(rows: Sequence[dict[str, str]]) -> str:
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    titles = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    return "\n".join(
        f"| {' | '.join(row[title].ljust(width) for title, width in widths.items())} |"
        for row in (titles, rule, *rows)
    )


def one_line(text: str) -> str:
    return " ".join(text.split())
