"""Holding a reply to a grammar, with llguidance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


class GrammarState:
    """How far one reply has come in its grammar."""

    def __init__(
        self, matcher: LLMatcher, trigger: bytes, tokenizer: LLTokenizer, vocabulary: Vocabulary
    ) -> None:
        _check(matcher)
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._awaited = trigger  # Empty once the grammar has begun.
        self._recent = b""

    @property
    def may_end(self) -> bool:
        return bool(self._awaited) or self._matcher.is_accepting()

    @property
    def complete(self) -> bool:
        """Nothing may follow."""
        return not self._awaited and self._matcher.is_stopped()

    def allowed(self) -> NDArray[np.bool_]:
        size = self._vocabulary.size
        if self._awaited:
            return np.ones(size, np.bool_)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _check(self._matcher)
        return np.unpackbits(bits, count=size, bitorder="little").view(np.bool_)

    def forced(self) -> list[int]:
        """The tokens that have to come next, which `allowed` would offer one by one."""
        return [] if self._awaited else self._matcher.compute_ff_tokens()

    def fits(self, token: int) -> bool:
        """False for a token that ends the trigger and goes on in a way that the grammar forbids."""
        if not self._awaited or not (overshoot := self._overshoot(token)):
            return True
        return self._matcher.validate_tokens(overshoot) == len(overshoot)

    def advance(self, token: int) -> None:
        tokens = self._overshoot(token) if self._awaited else [token]
        if tokens is None:
            self._recent = (self._recent + self._vocabulary.piece(token))[-len(self._awaited) :]
            return
        self._awaited = b""
        self._matcher.consume_tokens(tokens)
        _check(self._matcher)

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
