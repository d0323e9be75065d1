"""Ending a reply at a stop string, wherever the token borders fall."""

from collections.abc import Iterable


class StopStrings:
    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self.found: str | None = None
        # What came after it in the same piece.
        self.rest = ""

    def __contains__(self, text: str) -> bool:
        return text in self._stops

    def feed(self, piece: str) -> str:
        """The text that is now sure to come before any stop string."""
        text = self._held + piece
        if hits := [(start, stop) for stop in self._stops if (start := text.find(stop)) >= 0]:
            # The one that is complete first, as it would be a character at a time.
            start, self.found = min(hits, key=lambda hit: (hit[0] + len(hit[1]), hit[0]))
            self._held, self.rest = "", text[start + len(self.found) :]
            return text[:start]
        safe = min((_possible_start(text, stop) for stop in self._stops), default=len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _possible_start(text: str, stop: str) -> int:
    start = text.find(stop[0])
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
