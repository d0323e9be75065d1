"""Parting a reply at its marks and stop strings, wherever the token borders fall."""

import secrets
import string
from collections.abc import Iterable

import regex

from appliance.chat.families import FAMILIES
from appliance.chat.parser.rewriting import Cut, TrimWhitespace
from appliance.chat.reply_format import ReplyFormat
from appliance.core.request import ToolCall

_ID_CHARACTERS = string.ascii_letters + string.digits
_ID_LENGTH = 9  # Mistral's templates take back no other.
_MALFORMED = "it has a tool call that is not well formed"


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


class ReasoningParser:
    """Thoughts open a reply or are absent. The whitespace and marks around them are dropped."""

    def __init__(self, reply_format: ReplyFormat) -> None:
        marks = reply_format.reasoning_tags
        self.happened = reply_format.thinking
        self._opening = marks.opening if marks else ""
        self._closing = StopStrings([marks.closing] if marks else [])
        # The start of the reply, for as long as it may turn out to be the opening mark.
        self._start: str | None = "" if marks else None
        self._trimmer = TrimWhitespace(begun=reply_format.continues and reply_format.thinking)
        self._markup = Cut(marks.markup) if marks and marks.markup else None
        self._marks = marks.marks if marks else ()
        self._answering = False

    @property
    def inside(self) -> bool:
        return self.happened and not self._closing.found

    @property
    def undecided_length(self) -> int:
        return len(self._start or "")

    def awaits(self, mark: str) -> bool:
        if self._start is not None and self._opening.startswith(mark):
            return True
        return mark in self._marks or (self.inside and mark in self._closing)

    def feed(self, piece: str, *, last: bool) -> tuple[str, str]:
        """What is now sure to be thought, and what is sure to come after."""
        reasoning, piece = "", self._after_opening(piece, last)
        if self.inside:
            reasoning = self._closing.feed(piece) + (self._closing.flush() if last else "")
            reasoning, piece = self._trimmer.feed(reasoning, last=last), self._closing.rest
        if self._markup:
            piece = self._markup.feed(piece, last=last)
        if self.happened and not self._answering:
            piece = piece.lstrip()
            self._answering = bool(piece)
        return reasoning, piece

    def _after_opening(self, piece: str, last: bool) -> str:
        if self._start is None:
            return piece
        text, self._start = self._start + piece, None
        if text.lstrip().startswith(self._opening):
            self.happened = True
            return text.lstrip().removeprefix(self._opening)
        if self._opening.startswith(text.lstrip()) and not last:
            self._start = text
            return ""
        return text


class ToolCallParser:
    """Everything from a call's opener on is markup, and is parsed once the reply has ended."""

    def __init__(self, reply_format: ReplyFormat) -> None:
        self._reply_format = reply_format
        self._family = FAMILIES[reply_format.family] if reply_format.family else None
        self._opener = regex.compile(self._family.opener) if self._family else None
        self._before = ""  # The last character passed on, for an opener that starts a line.
        self._held = ""
        self._markup: list[str] = []

    @property
    def begun(self) -> bool:
        return bool(self._markup)

    def feed(self, piece: str, *, last: bool, cut_off: bool) -> str:
        """The text that is now sure to come before any call."""
        if self._markup:
            self._markup.append(piece)
            return ""
        if self._opener is None:
            return piece
        text, start = self._before + self._held + piece, len(self._before)
        whole = self._opener.search(text, start)
        # A reply that is cut off in the midst of an opener loses that much.
        wait = cut_off or not last
        found = whole or (self._opener.search(text, start, partial=True) if wait else None)
        end = found.start() if found else len(text)
        answer = text[start:end].rstrip() if whole or wait else text[start:]
        if self._reply_format.json and answer:  # Marks within JSON are only text.
            self._opener = None
            return text[start:]
        if whole:
            self._markup.append(text[end:])
        self._before, self._held = answer[-1:] or self._before, text[start + len(answer) :]
        return answer

    def parsed(self) -> tuple[list[ToolCall], str | None]:
        """The calls up to the first that is of no use, and what is wrong with that one."""
        calls: list[ToolCall] = []
        if not (self._family and self._markup):
            return calls, None
        tools = self._reply_format.tools
        try:
            for name, arguments in self._family.parse("".join(self._markup), tools):
                if name not in tools:
                    return calls, "it calls a tool that is not on offer"
                if not isinstance(arguments, dict):
                    return calls, _MALFORMED
                calls.append(ToolCall(_fresh_id(), name, arguments))
                if len(calls) == self._reply_format.max_calls:
                    break
        except ValueError:
            return calls, _MALFORMED
        return calls, None if calls else _MALFORMED


class JsonFilter:
    """Drops a code fence around a JSON value, and whatever is said after the value."""

    def __init__(self) -> None:
        self.overrun = False
        self._lead: str | None = ""
        self._depth = 0
        self._closed = self._quoted = self._escaped = False

    def feed(self, piece: str) -> str:
        return "".join(filter(self._keeps, piece))

    def _keeps(self, character: str) -> bool:
        if self._lead is not None:
            self._lead = (self._lead + character).lstrip()
            if regex.fullmatch(r"```((?i:json))?\s*", self._lead, partial=True):
                return False
            self._lead = None
        if self._closed or (character == "`" and not self._quoted):
            self._closed = True
            self.overrun |= not character.isspace()
            return False
        if self._escaped:
            self._escaped = False
        elif character == '"':
            self._quoted = not self._quoted
            self._closed = not (self._quoted or self._depth)
        elif self._quoted:
            self._escaped = character == "\\"
        elif character in "{[]}":
            self._depth += 1 if character in "{[" else -1
            self._closed = self._depth == 0
        return True


def _fresh_id() -> str:
    return "".join(secrets.choice(_ID_CHARACTERS) for _ in range(_ID_LENGTH))
