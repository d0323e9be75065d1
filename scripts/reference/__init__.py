"""The parts of docs/reference that the program itself knows.

Each stands in the page of its name, between two marks.
"""

import re
from pathlib import Path

from scripts.reference import commands, engines, metrics, routes, settings

_FOLDER = Path(__file__).parents[2] / "docs/reference"
_WRITTEN = re.compile(r"(?s)(?<=<!-- Written by `make docs`. -->\n).*(?=<!-- End. -->)")
_PARTS = {
    "commands": commands.text,
    "engines": engines.text,
    "metrics": metrics.text,
    "routes": routes.text,
    "settings": settings.text,
}


def pages() -> dict[Path, str]:
    """What each page should hold."""
    written = {}
    for name, text in _PARTS.items():
        path = _FOLDER / f"{name}.md"
        before, after = _WRITTEN.split(path.read_text())
        written[path] = f"{before}\n{text()}\n{after}"
    return written
