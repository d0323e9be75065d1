"""The runtime's callbacks to one reply's tokens, and the point at which that reply has to end."""

import re
from collections import deque

from appliance.core.events import FinishReason, Token
from appliance.engines.vocabulary import HfVocabulary

_PADDING = re.compile(rb"\[PAD\d+\]")
_LONGEST_LOOP = 64
# Tables and rulers repeat too, so a loop has to go on for this many tokens and this many rounds.
_RUNAWAY_TOKENS, _RUNAWAY_ROUNDS = 256, 8


class Transcript:
    def __init__(self, vocabulary: HfVocabulary | None, limit: int) -> None:
        self.ending: FinishReason | None = None
        self.runaway = False
        # The model wrote a row of its output layer that is no token: its numbers have overflowed.
        self.garbled = False
        self.room = limit
        # The reply up to its last whole character, for the model to read again.
        self.ids: list[int] = []
        self._vocabulary = vocabulary
        self._held_text = b""
        self._held_ids: list[int] = []
        self._recent: deque[tuple[bytes, int]] = deque(maxlen=_LONGEST_LOOP)
        self._streaks = [0] * _LONGEST_LOOP

    def feed(self, text: bytes, token_id: int, whole: bool) -> Token | None:
        """The token to pass on. One that ends within a character is passed on empty."""
        control = self._control(text, token_id) if whole else None
        if control is not None:
            assert self._vocabulary
            if control in self._vocabulary.ends:
                self.ending = "stop"
                return None
            token = Token(self._vocabulary.piece(control), control=True)
            self.ids.append(control)
        elif _PADDING.fullmatch(text):
            self.garbled, self.ending = True, "length"
            return None
        elif whole and not text and not self._held_ids:
            return None
        else:
            ids = [*self._held_ids, token_id]
            token = Token(self._characters(text, token_id, whole))
            self.ids += self._spelling(token.piece, ids) if whole else []
        self.room -= 1
        self._watch_for_loops((text, token_id))
        if self.runaway or not self.room:
            self.ending = "length"
        return token

    def _control(self, text: bytes, token_id: int) -> int | None:
        # Without text, an id of 0 may be only a field that was never filled in.
        if self._vocabulary is None or (not text and (self._held_ids or not token_id)):
            return None
        spelling = text or self._vocabulary.piece(token_id)
        return self._vocabulary.controls.get(spelling.decode(errors="replace"))

    def _characters(self, text: bytes, token_id: int, whole: bool) -> bytes:
        """The parts of a split character may come one by one, again with the last, or as ids."""
        held, ids = self._held_text, [*self._held_ids, token_id]
        data = text if text.startswith(held) else held + text
        if not whole:
            self._held_text, self._held_ids = data, ids
            return b""
        self._held_text, self._held_ids = b"", []
        if self._vocabulary and len(ids) > 1 and not _is_text(data):
            spelled = b"".join(map(self._vocabulary.piece, ids))
            return spelled if _is_text(spelled) else data
        return data

    def _spelling(self, text: bytes, ids: list[int]) -> list[int]:
        """The runtime's ids, unless it has left some out."""
        if self._vocabulary is None or b"".join(map(self._vocabulary.piece, ids)) == text:
            return ids
        return self._vocabulary.encode_plain(text.decode(errors="replace"))

    def _watch_for_loops(self, token: tuple[bytes, int]) -> None:
        for back, earlier in enumerate(self._recent):
            streak = self._streaks[back] = self._streaks[back] + 1 if earlier == token else 0
            self.runaway |= streak >= max(_RUNAWAY_TOKENS, _RUNAWAY_ROUNDS * (back + 1))
        self._recent.appendleft(token)


def _is_text(data: bytes) -> bool:
    return bool(data) and "\ufffd" not in data.decode(errors="replace")
