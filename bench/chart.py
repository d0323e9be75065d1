"""A run's waiting times as an SVG bar chart, with a scale of its own for each scenario."""

from collections.abc import Iterator
from html import escape

from bench.results import Results, Series
from bench.servers.rockling import Rockling

_WIDTH, _LINE, _LABELS, _LONGEST_BAR = 640, 20, 150, 410
_STYLE = (
    "svg{font:13px system-ui,sans-serif;background:#fff}text{fill:#1c2630}"
    "rect{fill:#a7b1ba}rect.ours{fill:#0b7a75}.title{font-weight:600}"
)


def chart(results: Results) -> str:
    lines = []
    for figure, servers in results.items():
        if figure.unit == "ms":
            title = escape(f"{figure.scenario}: {figure.label}")
            lines += [f'<text x="12" class="title">{title}</text>', *_bars(servers), ""]
    rows = (f'<g transform="translate(0 {n * _LINE})">{row}</g>' for n, row in enumerate(lines, 1))
    size = f'width="{_WIDTH}" height="{len(lines) * _LINE}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size}><style>{_STYLE}</style>'
    return "\n".join([head, *rows, "</svg>\n"])


def _bars(servers: dict[str, Series]) -> Iterator[str]:
    medians = {name: series.summary.median for name, series in servers.items() if series.summary}
    for name, median in medians.items():
        length = max(1, round(_LONGEST_BAR * median / max(medians.values())))
        kind = "ours" if name == Rockling.name else "peer"
        yield (
            f'<text x="12">{escape(name)}</text>'
            f'<rect class="{kind}" x="{_LABELS}" y="-12" width="{length}" height="14"/>'
            f'<text x="{_LABELS + length + 6}">{median:,.0f}</text>'
        )
