"""The owner's clean-up of replies, applied while they stream.

Each step passes on only text that no later token can change.
"""

import math
import time

import regex

from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.settings.model import Replying

# A pattern runs in the daemon, so it gets an allowance of processor time that each token tops up.
_BUDGET_SECONDS = 0.2
_SECONDS_PER_TOKEN = 0.003
# The library unrolls counted repeats as it compiles, and that has no time limit.
_MAX_REPEATS = 10_000


def check_pattern(pattern: str) -> None:
    try:
        counts = regex.findall(r"(?<!\\)\{[\s,]*(\d[\d\s]*)", pattern)
        if math.prod(max(1, int("".join(n.split()))) for n in counts) > _MAX_REPEATS:
            raise regex.error(f"its counted repeats multiply to more than {_MAX_REPEATS}")
        if Cut(pattern).reads_backwards:
            raise regex.error("a reply cannot be searched backwards while it streams")
    except (regex.error, RecursionError, ValueError) as error:
        raise InvalidRequestError(
            f"`cut` is not a usable regular expression: {error}.", param="cut"
        ) from None


class Cut:
    def __init__(self, pattern: str) -> None:
        self._pattern = regex.compile(pattern)
        # Never matches, but is a partial match wherever the outcome depends on text to come.
        self._undecided = regex.compile(f"(?>{pattern})(*FAIL)")
        self.reads_backwards = bool(self._pattern.flags & regex.REVERSE)
        self._text = ""  # All of it, for `^` and look-behind.
        self._position = 0
        self._seconds_left = _BUDGET_SECONDS

    def feed(self, piece: str, *, last: bool) -> str:
        self._text += piece
        deadline = time.thread_time() + self._seconds_left
        try:
            kept = self._scan(last, deadline)
        except (TimeoutError, MemoryError):
            raise BadModelError(
                "The model's `cut` pattern takes too long on this reply. "
                "Simplify it with: rockling set MODEL cut=PATTERN"
            ) from None
        left = deadline - time.thread_time()
        self._seconds_left = min(_BUDGET_SECONDS, left + _SECONDS_PER_TOKEN)
        return kept

    def _scan(self, last: bool, deadline: float) -> str:
        text, kept = self._text, ""
        while self._position < len(text):
            if (timeout := deadline - time.thread_time()) <= 0:
                raise TimeoutError
            start, decided = self._position, len(text)
            if not last and (
                open_end := self._undecided.search(text, start, partial=True, timeout=timeout)
            ):
                decided = open_end.start()
            matches = self._pattern.finditer(text, start, timeout=timeout)
            match = next((found for found in matches if found[0]), None)
            # `$` and `\b` hold at the end of what has come so far, and `$` before a last newline.
            if match and not last and text[match.end() :] in ("", "\n"):
                decided = min(decided, match.start())
            if match is None or match.start() >= decided:
                self._position = decided
                return kept + text[start:decided]
            kept += text[start : match.start()]
            self._position = match.end()
        return kept


class _TrimPrefix:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._held = ""

    def feed(self, piece: str, *, last: bool) -> str:
        text, prefix = self._held + piece, self._prefix
        if not last and prefix.startswith(text) and text != prefix:
            self._held = text
            return ""
        self._held = self._prefix = ""
        return text.removeprefix(prefix)


class TrimWhitespace:
    def __init__(self, *, begun: bool = False) -> None:
        self._begun = begun
        self._held = ""

    def feed(self, piece: str, *, last: bool) -> str:
        text = self._held + piece if self._begun else piece.lstrip()
        kept = text.rstrip()
        self._begun |= bool(kept)
        self._held = text[len(kept) :]
        return kept


class Rewriter:
    def __init__(self, settings: Replying, *, begun: bool = False) -> None:
        """If the caller has `begun` the reply, the text's start is in the midst of it."""
        self._steps: list[Cut | _TrimPrefix | TrimWhitespace] = []
        if settings.cut:
            self._steps.append(Cut(settings.cut))
        if settings.trim_whitespace:
            self._steps.append(TrimWhitespace(begun=begun))
        if settings.trim_prefix and not begun:
            self._steps.append(_TrimPrefix(settings.trim_prefix))
            if settings.trim_whitespace:  # What the prefix leaves may start with a space.
                self._steps.append(TrimWhitespace())

    def feed(self, text: str, *, last: bool = False) -> str:
        for step in self._steps:
            text = step.feed(text, last=last)
        return text
