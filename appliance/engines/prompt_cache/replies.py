"""Earlier replies, each with the end of its prompt, as a source of drafts for the next ones.

A household says the same things again, and gets much the same calls and answers. The idea is
SuffixDecoding's: find where the latest tokens came before, and go on as most did from there.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

_MOST_REPLIES = 256
# In tokens. A command and its answer are short, and long replies seldom come twice.
_OF_THE_PROMPT, _OF_THE_REPLY = 48, 96
_MATCH_LENGTHS = (3, 5, 8, 12, 16, 24, 32, _OF_THE_PROMPT)
# One earlier reply that matches this many tokens foretells the next about every second time.
_EVEN_MATCH = 3
# A drafted token costs up to 0.4 of a step, and a wrong one also spoils those after it.
_LEAST_CHANCE = 0.55


class EarlierReply(Struct, frozen=True, array_like=True):
    prompt: tuple[int, ...]
    reply: tuple[int, ...]


class ReplyHistory:
    def __init__(self, earlier: Iterable[EarlierReply] = ()) -> None:
        # The oldest first, each with a character for each token, so that `find` does the searching.
        self._texts = {it: _as_text(it.prompt + it.reply) for it in earlier}

    @property
    def replies(self) -> list[EarlierReply]:
        return list(self._texts)

    def add(self, prompt: Sequence[int], reply: Sequence[int]) -> None:
        new = EarlierReply(tuple(prompt[-_OF_THE_PROMPT:]), tuple(reply[:_OF_THE_REPLY]))
        self._texts.pop(new, None)
        self._texts[new] = _as_text(new.prompt + new.reply)
        if len(self._texts) > _MOST_REPLIES:
            del self._texts[next(iter(self._texts))]

    def draft(self, tokens: Sequence[int]) -> list[int]:
        length, sequels = self._sequels(_as_text(tokens[-_OF_THE_PROMPT:]))
        draft: list[int] = []
        chance = 1.0
        while votes := Counter(token for sequel in sequels for token in sequel[:1]):
            [(token, count)] = votes.most_common(1)
            # The doubt stands for a sequel that has never been seen.
            doubt = (_EVEN_MATCH / (length + len(draft))) ** 2
            if (chance := chance * count / (len(sequels) + doubt)) < _LEAST_CHANCE:
                break
            draft.append(token)
            sequels = [sequel[1:] for sequel in sequels if sequel[:1] == (token,)]
        return draft

    def _sequels(self, text: str) -> tuple[int, list[tuple[int, ...]]]:
        """How much of the end of `text` has come before, and what followed it in each reply."""
        matched, places = 0, dict.fromkeys(reversed(self._texts), 0)
        for length in _MATCH_LENGTHS:
            ending = text[-length:]
            found = {
                it: start + len(ending) - len(it.prompt)
                for it in places
                if (start := self._texts[it].find(ending, max(0, len(it.prompt) - len(ending))))
                >= 0
            }
            if not found:
                break
            matched, places = len(ending), found
        return matched, [it.reply[max(0, at) :] for it, at in places.items() if matched]


def _as_text(tokens: Sequence[int]) -> str:
    return "".join(chr(token % sys.maxunicode) for token in tokens)
