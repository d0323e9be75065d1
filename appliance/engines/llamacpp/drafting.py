"""Guessing a reply's next tokens from where the same ones came before.

The model checks a draft in the step that it would have taken anyway. Every token is still sampled
as usual, and the draft only decides whether the logits for the next one are already there.
"""

import sys
from itertools import takewhile

from appliance.engines.llamacpp import image_tokens

# A longer match is better evidence. With its own token a step then has 4, 8 or 16, which are the
# sizes that llama.cpp's kernels do best.
_LENGTH_FOR_EXTRA_MATCH = {12: 15, 3: 7, 0: 3}
_LEAST_MATCH = 3
_MOST_MATCH = 24


class Drafter:
    def __init__(self) -> None:
        self._text = ""  # A character for each token, so that `rfind` does the searching.
        self._needed = _LEAST_MATCH + 1

    def draft(self, tokens: list[int]) -> list[int]:
        """`tokens` only ever grows from one call to the next."""
        self._text += "".join(chr(token % sys.maxunicode) for token in tokens[len(self._text) :])
        for extra, length in _LENGTH_FOR_EXTRA_MATCH.items():
            ending = self._text[-self._needed - extra :]
            if (found := self._text.rfind(ending, 0, -1)) >= 0:
                start = found + len(ending)
                return list(takewhile(image_tokens.is_text, tokens[start : start + length]))
        return []

    def learn(self, drafted: int, accepted: int) -> None:
        """A drafted token costs about 0.4 of a step, so after a loss it takes more evidence."""
        change = -1 if accepted >= 0.4 * drafted else 2
        self._needed = min(max(self._needed + change, _LEAST_MATCH), _MOST_MATCH)
