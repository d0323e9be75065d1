"""Cutting text into sentences as it arrives, and leaving out what is not to be read aloud."""

from collections import deque

import regex

# A voice needs memory by the square of a sentence's length.
_LONGEST = 300

_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Sr|Sra|Jr|Mme|Hr|Fr|Nr|vs|ca|bzw|approx"
_END = regex.compile(
    # Not after an initial, a title or an ordinal number, and not before a small letter.
    rf"""(?: (?<! (?<![\w°'\u2019])(?:\p{{L}}|{_TITLES}) | (?<![\w.,:])\d{{1,2}} ) \.
    | [!?…\u061f\u0964] )
    [\p{{Pe}}\p{{Pf}}"'*_`]*+ [^\S\n]++ (?=\P{{Ll}})
    | [\u3002\uff01\uff1f] | \n""",
    regex.VERBOSE,
)
_CLAUSE_END = regex.compile(r"(?r)[,;:]\s|[\u3001\uff0c]")
# A number stays with its unit.
_WORD_END = regex.compile(r"(?r)(?<!\d)\s")
_UNSPOKEN = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^\s*(?:```|~~~)[\w+#-]*\s*$", ""),  # A fence, with its language.
        (r"^\s*(?:(?:#{1,6}|[-+*•]|>+|\[[ xX]\])\s+)+", ""),  # Headings, lists and quotes.
        (r"!?\[([^\[\]]*)\]\([^()\s]*\)", r"\1"),  # Links and images.
        (r"(?<=\d ?)\*(?= ?\d)", "\u00d7"),
        (r"[*`]|~~|\u200d(?=\p{Extended_Pictographic})", ""),
        (r"^\s*\||\|\s*$", ""),
        (r"\s*\|", ","),  # A table's cells.
        (r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]", " "),
        (r"[\ufe0e\ufe0f\u20e3\U000e0020-\U000e007f]", ""),  # What only modifies an emoji.
        (r"[_\p{Cc}\s]+", " "),
    )
]


class Sentences:
    def __init__(self) -> None:
        self.ready: deque[str] = deque()
        self._rest = ""

    def add(self, text: str, *, last: bool) -> None:
        self._rest += text
        while end := self._first_end() or (len(self._rest) if last else 0):
            sentence, self._rest = spoken(self._rest[:end]), self._rest[end:]
            if any(map(str.isalnum, sentence)):
                self.ready.append(sentence)

    def _first_end(self) -> int:
        if end := _END.search(self._rest, endpos=_LONGEST):
            return end.end()
        if len(self._rest) <= _LONGEST:
            return 0
        ends = (it.search(self._rest, _LONGEST // 3, _LONGEST) for it in (_CLAUSE_END, _WORD_END))
        return next((end.end() for end in ends if end), _LONGEST)


def spoken(text: str) -> str:
    for pattern, replacement in _UNSPOKEN:
        text = pattern.sub(replacement, text)
    return text.strip()
