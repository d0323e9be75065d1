"""Holding a reply to a form, with llguidance."""

from __future__ import annotations

import copy
import re
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# More tokens than this may begin free text, but hardly a list of choices.
_FEW = 256
WORD = re.compile(rb"[0-9a-z\x80-\xff]+")


class GrammarState:
    """How far one reply has come in its grammar."""

    def __init__(
        self, matcher: LLMatcher, trigger: bytes, tokenizer: LLTokenizer, vocabulary: Vocabulary
    ) -> None:
        _check(matcher)
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._awaited = trigger  # Empty once the form has begun.
        self._recent = b""
        self._allowed: NDArray[np.bool_] | None = None

    @property
    def may_end(self) -> bool:
        return bool(self._awaited) or self._matcher.is_accepting()

    @property
    def complete(self) -> bool:
        """Nothing may follow."""
        return not self._awaited and self._matcher.is_stopped()

    def copy(self) -> GrammarState:
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    def allowed(self) -> NDArray[np.bool_]:
        size = self._vocabulary.size
        if self._awaited:
            return np.ones(size, np.bool_)
        if self._allowed is None:
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            _check(self._matcher)
            self._allowed = np.unpackbits(bits, count=size, bitorder="little").view(np.bool_)
        return self._allowed.copy()

    def choices(self) -> list[int]:
        """The allowed tokens that spell text, or none where the text is free."""
        if self._awaited or np.count_nonzero(allowed := self.allowed()) > _FEW:
            return []
        tokens: list[int] = np.flatnonzero(allowed).tolist()
        return [token for token in tokens if not self._tokenizer.is_special_token(token)]

    def word_settled_by(self, token: int) -> bytes | None:
        """The whole word, in lower case, that has to follow from one of the `choices`."""
        text = self._settled_by(token).lstrip().lower()
        return word[0] if (word := WORD.match(text)) and word[0] != text else None

    def usual(self, token: int) -> int:
        """The tokenizer's own way to begin the word that `token` settles, if it settles one.

        Held to a list, a model may pick "s" for "switch". It would then read "s", "w" and "itch",
        which takes longer and is unlike anything it has learnt from.
        """
        choices = self.choices()
        if len(choices) == 1 or token not in choices or not self.word_settled_by(token):
            return token
        text = self._settled_by(token)
        first = next(iter(self._tokenizer.tokenize_bytes(text)), token)
        same = first == token or (first in choices and self._settled_by(first) == text)
        return first if same else token

    def forced(self) -> list[int]:
        """The tokens that have to come next, which `allowed` would offer one by one."""
        return [] if self._awaited else self._matcher.compute_ff_tokens()

    def fits(self, token: int) -> bool:
        """False for a token that ends the trigger and goes on in a way that the form forbids."""
        if not self._awaited or not (overshoot := self._overshoot(token)):
            return True
        return self._matcher.validate_tokens(overshoot) == len(overshoot)

    def advance(self, token: int) -> None:
        tokens = self._overshoot(token) if self._awaited else [token]
        if tokens is None:
            self._recent = (self._recent + self._vocabulary.piece(token))[-len(self._awaited) :]
            return
        self._awaited, self._allowed = b"", None
        self._matcher.consume_tokens(tokens)
        _check(self._matcher)

    def _settled_by(self, token: int) -> bytes:
        ahead = self._matcher.deep_copy()
        ahead.consume_token(token)
        return self._vocabulary.piece(token) + ahead.compute_ff_bytes()

    def _overshoot(self, token: int) -> list[int] | None:
        """What `token` writes beyond the trigger, or None if it does not end the trigger."""
        _, found, rest = (self._recent + self._vocabulary.piece(token)).partition(self._awaited)
        return self._tokenizer.tokenize_bytes(rest) if found else None


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        reason = matcher.get_error().strip().partition("\n")[0][:300].rstrip(".")
        raise InvalidRequestError(
            f"The reply cannot be held to the schema or tools of this request: {reason}. "
            "Correct the schema, or make it simpler."
        )
