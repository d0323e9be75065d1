"""Cutting text into sentences as it arrives, and leaving out what is not to be read aloud."""

import regex

from appliance.core.errors import InvalidRequestError

# No sound comes before a whole sentence has been made.
_LONGEST = 300

_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Sr|Sra|Jr|Mme|Hr|Fr|Nr|vs|ca|bzw|approx"
_END = regex.compile(
    rf"""
    # Not within a link, even one that is still being written.
    \[ [^\[\]\n]*+ (?: \]\( [^\s)]*+ | \]?\Z ) (*SKIP)(*FAIL)
    # Not after an initial, a title or an ordinal number, and not before a small letter.
    | (?: (?<! (?<![\w°'\u2019])(?:\p{{L}}|{_TITLES}) | (?<![\w.,:])\d{{1,2}} ) \.
        | [!?…\u061f\u0964] )
      [\p{{Pe}}\p{{Pf}}"'*_`]*+ [^\S\n]++ (?=\P{{Ll}})
    # Home Assistant puts no space between what is written before a tool's call and after it.
    | (?<=\p{{Ll}}{{2}}) [.!?:] (?=\p{{Lu}}[\p{{Ll}}\s'\u2019])
    | [\u3002\uff01\uff1f] | \n""",
    regex.VERBOSE,
)
# More digits may follow.
_OPEN_NUMBER = regex.compile(r"\d[.:]\Z")
_CLAUSE_END = regex.compile(r"(?r)[,;:]\s|[\u3001\uff0c]")
# A number stays with its unit.
_WORD_END = regex.compile(r"(?r)(?<!\d)\s")
_UNSPOKEN = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^\s*(?:```|~~~)[\w+#-]*\s*$", ""),  # A fence, with its language.
        (r"^\s*(?:(?:#{1,6}|[-+*•]|>+|\[[ xX]\])\s+)+|\s#+\s*$", ""),  # Headings, lists and quotes.
        (r"!?\[([^\[\]]*)\]\((?:[^()]|\([^()]*\))*+\)", r"\1"),  # Links and images.
        (r"\\(?=[[:punct:]])", ""),  # Escapes.
        (r"(?<=\d ?)\*(?= ?\d)", "\u00d7"),
        (r"[*`]|~~|\u200d(?=\p{Extended_Pictographic})", ""),
        # espeak-ng would say nothing for a dash that means minus, or for a unit in one character.
        (r"(?<![\w%°]|\d )[\u2010-\u2013](?=\d)", "-"),
        ("\u2103", "°C"),
        ("\u2109", "°F"),
        (r"^\s*\||\|\s*$", ""),
        (r"\s*(?:\||<br ?/?>|\p{Block=Arrows})\s*", ", "),  # A table's cells, and the like.
        (r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]", " "),
        (r"[~\u2500-\u27bf]", " "),  # Lines, shapes, stars and ticks.
        (r"[\ufe0e\ufe0f\u20e3\U000e0020-\U000e007f]", ""),  # What only modifies an emoji.
        (r"[_\p{Cc}\s]+", " "),
    )
]


class Sentences:
    def __init__(self, most_characters: int) -> None:
        self._most_characters = most_characters
        self._characters = 0
        self._rest = ""

    def add(self, text: str, *, last: bool) -> list[str]:
        """Returns those that this has completed."""
        self._characters += len(text)
        if self._characters > self._most_characters:
            raise InvalidRequestError(
                f"The text has more than {self._most_characters} characters. Split it, or raise "
                "the limit: rockling config max_speech_characters=N",
                param="input",
            )
        self._rest += text
        sentences = []
        while end := self._first_end() or (len(self._rest) if last else 0):
            sentence, self._rest = _spoken(self._rest[:end]), self._rest[end:]
            if any(map(str.isalnum, sentence)):
                sentences.append(sentence)
        return sentences

    def pause(self) -> list[str]:
        """The writer has stopped for now, so a sentence that looks whole waits for no next one."""
        looks_whole = _END.search(f"{self._rest} A") or self._rest.rstrip().endswith(":")
        return self.add("", last=bool(looks_whole and not _OPEN_NUMBER.search(self._rest)))

    def _first_end(self) -> int:
        if end := _END.search(self._rest, endpos=_LONGEST):
            return end.end()
        if len(self._rest) <= _LONGEST:
            return 0
        ends = (it.search(self._rest, _LONGEST // 3, _LONGEST) for it in (_CLAUSE_END, _WORD_END))
        return next((end.end() for end in ends if end), _LONGEST)


def _spoken(text: str) -> str:
    for pattern, replacement in _UNSPOKEN:
        text = pattern.sub(replacement, text)
    return text.strip()
