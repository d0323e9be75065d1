"""Holding a reply to a grammar, with llguidance."""

import functools

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.protocol import Grammar
from appliance.engines.tokenization import LOOKS_LIKE_CONTROL

# A verbose error quotes the reply, and errors are logged.
_LIMITS = LLParserLimits(verbose_errors=False)


class _TokenizerAdapter:
    """A vocabulary in the shape that llguidance reads.

    Its own adapter for llama.cpp takes user-defined tokens such as <tool_call> for control tokens,
    and a model could then not use them where a grammar spells them as text.
    """

    bos_token_id = None

    def __init__(self, vocabulary: LlamaVocabulary) -> None:
        if not vocabulary.ends:
            raise InvalidRequestError(
                "This model has no end token, so it cannot be held to a schema or a tool. "
                "Use another model."
            )
        self._vocabulary = vocabulary
        self.tokens = [vocabulary.piece(token) for token in range(vocabulary.size)]
        self.eos_token_id = min(vocabulary.ends)
        # Grammars name these as control tokens, whatever type the file gives them.
        texts = (piece.decode(errors="replace") for piece in self.tokens)
        lookalikes = (i for i, text in enumerate(texts) if LOOKS_LIKE_CONTROL.fullmatch(text))
        self.special_token_ids = [*vocabulary.ends.union(vocabulary.control_ids, lookalikes)]
        for token in self.special_token_ids:  # Lark can only name <this>, so [ARGS] is <ARGS>.
            if self.tokens[token].startswith(b"["):
                self.tokens[token] = b"<%s>" % self.tokens[token].strip(b"[]")
        self._bytes = {piece[0]: i for i, piece in enumerate(self.tokens) if len(piece) == 1}

    def __call__(self, data: bytes) -> list[int]:
        """The model's usual tokens for `data`, unless they add or change something."""
        usual = self._vocabulary.encode_continuing(data.decode(errors="replace"))
        if b"".join(self.tokens[token] for token in usual) == data:
            return usual
        return [self._bytes[byte] for byte in data if byte in self._bytes]


class GrammarState:
    """How far one reply has come in its grammar."""

    def __init__(self, grammar: Grammar, vocabulary: LlamaVocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokenizer = _tokenizer_for(vocabulary)
        source = LLMatcher.grammar_from_lark(grammar.lark)
        self._matcher = LLMatcher(self._tokenizer, source, log_level=0, limits=_LIMITS)
        _check(self._matcher)
        self._trigger = (grammar.trigger or "").encode()  # Empty once the grammar has begun.
        self._recent = b""

    @property
    def may_end(self) -> bool:
        return bool(self._trigger) or self._matcher.is_accepting()

    @property
    def complete(self) -> bool:
        """Nothing may follow."""
        return not self._trigger and self._matcher.is_stopped()

    def allowed(self) -> NDArray[np.bool_]:
        size = self._vocabulary.size
        if self._trigger:
            return np.ones(size, np.bool_)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _check(self._matcher)
        return np.unpackbits(bits, count=size, bitorder="little").view(np.bool_)

    def forced(self) -> list[int]:
        """The tokens that have to come next, which `allowed` would offer one by one."""
        return [] if self._trigger else self._matcher.compute_ff_tokens()

    def fits(self, token: int) -> bool:
        """False for a token that ends the trigger and goes on in a way that the grammar forbids."""
        if not self._trigger or not (overshoot := self._overshoot(token)):
            return True
        return self._matcher.validate_tokens(overshoot) == len(overshoot)

    def advance(self, token: int) -> None:
        tokens = self._overshoot(token) if self._trigger else [token]
        if tokens is None:
            self._recent = (self._recent + self._vocabulary.piece(token))[-len(self._trigger) :]
            return
        self._trigger = b""
        self._matcher.consume_tokens(tokens)
        _check(self._matcher)

    def _overshoot(self, token: int) -> list[int] | None:
        """What `token` writes beyond the trigger, or None if it does not end the trigger."""
        _, found, rest = (self._recent + self._vocabulary.piece(token)).partition(self._trigger)
        return self._tokenizer.tokenize_bytes(rest) if found else None


@functools.lru_cache(maxsize=1)
def _tokenizer_for(vocabulary: LlamaVocabulary) -> LLTokenizer:
    """Making it takes up to a second."""
    adapter = TokenizerWrapper(_TokenizerAdapter(vocabulary))
    return LLTokenizer(adapter, eos_token=sorted(vocabulary.ends))


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        reason = matcher.get_error().strip().partition("\n")[0][:300].rstrip(".")
        raise InvalidRequestError(
            f"The reply cannot be held to the schema or tools of this request: {reason}. "
            "Correct the schema, or make it simpler."
        )
