"""Figures, times and messages as a page shows them."""

import re
import time
from collections.abc import Callable, Container, Iterable, Sequence
from datetime import UTC, datetime

from markupsafe import Markup

from appliance.api.panel.wording import REQUEST_FIELDS, reword
from appliance.core.units import format_duration, format_lapse, format_size
from appliance.status.request_views import keyless_address
from appliance.status.views import DownloadView

_DAY = 86400
_CODE = re.compile(r"`([^`]+)`")
# Each claims to be those after it too.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "Chrome": "Chrome", "Safari": "Safari"}
_SYSTEMS = ("Android", "iPhone", "iPad", "Windows", "Mac", "Linux")


def figure(number: float) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.1f}" if isinstance(number, float) and number < 100 else f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{figure(number)} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    return f"{seconds / _DAY:.0f} days" if seconds >= 2 * _DAY else format_duration(seconds)


def ago(moment: float) -> str:
    seconds = time.time() - moment
    return "just now" if seconds < 90 else f"{span(seconds)} ago"


def clock(moment: float) -> Markup:
    """The page rewrites it in the reader's time zone, which is seldom the board's."""
    when = datetime.fromtimestamp(int(moment), UTC)
    return Markup('<time datetime="{}">{:%H:%M} UTC</time>').format(when.isoformat(), when)


def dotted(pieces: Iterable[object]) -> str:
    """A line may break between the pieces, but not between a number and its unit."""
    line = " · ".join(str(piece) for piece in pieces if piece)
    return re.sub(r"(?<=\d) (?=\w)", "\N{NO-BREAK SPACE}", line)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def unfinished(downloads: Iterable[DownloadView]) -> list[DownloadView]:
    return [download for download in downloads if download.state not in ("done", "cancelled")]


def progress(download: DownloadView) -> str:
    if download.state == "converting":
        return dotted([f"{download.converted:.0%}", download.note])
    done, total, left = download.completed, download.total, download.seconds_left
    return dotted(
        [
            total and f"{format_size(done)} of {format_size(total)}",
            done and not total and format_size(done),
            download.speed and f"{format_size(download.speed)}/s",
            left and f"{span(left)} left",
            download.note,
        ]
    )


def browser(user_agent: str) -> str:
    name = next((name for mark, name in _BROWSERS.items() if mark in user_agent), None)
    system = next((system for system in _SYSTEMS if system in user_agent), None)
    return f"{name} on {system}" if name and system else user_agent or "A browser"


def prose(message: str, kept: Container[str] = ()) -> Markup:
    """A message of the daemon's, in the panel's words. Backticks mark code; all else is text."""
    pieces = _CODE.split(reword(message, kept))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


FILTERS: dict[str, Callable[..., object]] = {
    **{each.__name__: each for each in (ago, browser, clock, counted, dotted, listed)},
    **{each.__name__: each for each in (figure, progress, prose, span, unfinished)},
    "bytes": format_size,
    "celsius": "{:.0f} °C".format,
    "keyless_address": keyless_address,
    "lapse": format_lapse,
    "percent": "{:.0f}%".format,
    "rate": lambda speed: f"{figure(speed)} tokens/s",
    "refusal": lambda reason: prose(reason, REQUEST_FIELDS),
    "shown_as": lambda value, name: FILTERS[name](value),
}
