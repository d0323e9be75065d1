"""Reading the values in a call, in JSON's, Python's or Gemma's spelling. Nothing is evaluated."""

import json
import math
import re
from typing import Any

_SPACE = re.compile(r"\s*")
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"} | {c: c for c in "\\/'\""}
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_MAX_DEPTH = 48


class MalformedError(ValueError):
    """The text is cut off, or is not what the form allows."""


class Scanner:
    def __init__(self, text: str, quote: str | None = None) -> None:
        """`quote` is a mark that stands on both sides of a string without escapes."""
        self._text = text
        self._quote = quote and re.escape(quote)
        self._at = 0
        self._depth = 0

    @property
    def exhausted(self) -> bool:
        return not self._text[self._at :].strip()

    def seek(self, pattern: str) -> re.Match[str] | None:
        """Move past the next match, however far off."""
        return self._past(re.compile(pattern, re.DOTALL).search(self._text, self._at))

    def take(self, pattern: str) -> re.Match[str] | None:
        """Move past a match that follows after whitespace at most."""
        self._past(_SPACE.match(self._text, self._at))
        return self._past(re.compile(pattern, re.DOTALL).match(self._text, self._at))

    def expect(self, pattern: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise MalformedError

    def value(self) -> Any:
        if (text := self._string()) is not None:
            return text
        if number := self.take(_NUMBER):
            value = json.loads(number[0])
            if isinstance(value, float) and not math.isfinite(value):
                raise MalformedError
            return value
        if word := self.take("(?i)true|false|null|none"):
            return _WORDS[word[0].lower()]
        bracket = self.expect(r"[{[]")[0]
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise MalformedError
        nested = self.pairs(":", "}") if bracket == "{" else self._items()
        self._depth -= 1
        return nested

    def pairs(self, sign: str, closing: str) -> dict[str, Any]:
        """Keys and values, from after the opening bracket to after the closing one."""
        pairs = {}
        while not self.take(re.escape(closing)):
            if (key := self._string()) is None:
                key = self.expect(f"[^{sign}{closing},]+")[0].strip()
            self.expect(sign)
            pairs[key] = self.value()
            self.take(",")
        return pairs

    def _items(self) -> list[Any]:
        items = []
        while not self.take("]"):
            items.append(self.value())
            self.take(",")
        return items

    def _string(self) -> str | None:
        if self._quote and (found := self.take(f"{self._quote}(.*?){self._quote}")):
            return found[1]
        if not (found := self.take(_QUOTED)):
            return None
        text = _ESCAPE.sub(_unescape, found[0][1:-1])
        # JSON writes a character beyond U+FFFF as two halves.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _past(self, found: re.Match[str] | None) -> re.Match[str] | None:
        if found:
            self._at = found.end()
        return found


def _unescape(found: re.Match[str]) -> str:
    code = found[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, found[0])
