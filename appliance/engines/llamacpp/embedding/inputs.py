"""A text, or a query with a document, as the tokens that a model was trained to see."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.engines.llamacpp.embedding import wordpiece
from appliance.engines.llamacpp.embedding.weights import Weights
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.protocol import ESCAPE

_SLOT = re.compile(r"\{(query|document)\}")


class EncoderInput(NamedTuple):
    # An array, since a request may hold millions of tokens.
    tokens: NDArray[np.int32]
    # Where the document of a pair starts.
    document: int = 0


class InputBuilder:
    def __init__(self, weights: Weights, vocabulary: LlamaVocabulary, window: int) -> None:
        vocab = weights.vocab
        self._vocabulary = vocabulary
        self._window = window
        self._template = weights.metadata("tokenizer.chat_template.rerank")
        self.plain: Callable[[str], list[int]] = lambda text: self._encode_markup(_escaped(text))
        begin, end = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab)
        begins, ends = llama.llama_vocab_get_add_bos(vocab), llama.llama_vocab_get_add_eos(vocab)
        if weights.wordpiece:
            self.plain = _wordpiece(weights, vocabulary.size).encode
            end, begins, ends = llama.llama_vocab_sep(vocab), True, True
        self.opening = [begin] if begins and begin >= 0 else []
        self.closing = [end] if ends and end >= 0 else []
        # RoBERTa and its heirs put two of these between the halves of a pair.
        doubled = self.closing and vocabulary.piece(end) == b"</s>"
        self._between = self.closing * (2 if doubled else 1)
        self._blank = [max(end, begin, 0)]

    def single(self, text: str, *, truncate: bool) -> EncoderInput:
        """Without `truncate`, it may be longer than the window."""
        tokens, room = self.plain(text), self._room(self.opening, self.closing)
        return self._input([*self.opening, *(tokens[:room] if truncate else tokens), *self.closing])

    def pairs_with(self, query: str) -> Callable[[str], EncoderInput]:
        query_tokens = self.plain(query)
        if not self._template:
            return lambda document: self._pair(query_tokens, self.plain(document))
        parts = _SLOT.split(self._template)
        if sorted(parts[1::2]) != ["document", "query"]:
            raise BadModelError(
                "The model's rerank template does not have one {query} and one {document}. "
                "Pull another GGUF build of this model."
            )
        return lambda document: self._templated(parts, query, query_tokens, document)

    def _pair(self, query: list[int], document: list[int]) -> EncoderInput:
        query, document = _truncate_pair(
            self._room(self.opening, self._between, self.closing), query, document
        )
        first = [*self.opening, *query, *self._between]
        return self._input([*first, *document, *self.closing], len(first))

    def _templated(
        self, parts: list[str], query: str, query_tokens: list[int], document: str
    ) -> EncoderInput:
        before, first, between, second, after = parts
        if len(query_tokens) < self._window:
            # Read whole if it fits, because a token may span the edge of a slot.
            texts = {"query": _escaped(query), "document": _escaped(document)}
            whole = self._encode_markup(before + texts[first] + between + texts[second] + after)
            if len(whole) <= self._window:
                return self._input(whole)
        start, middle, end = frame = [
            self._encode_markup(part) for part in (before, between, after)
        ]
        shares = _truncate_pair(self._room(*frame), query_tokens, self.plain(document))
        cut = dict(zip(("query", "document"), shares, strict=True))
        return self._input([*start, *cut[first], *middle, *cut[second], *end])

    def _encode_markup(self, text: str) -> list[int]:
        return self._vocabulary.encode(text, add_special=False)

    def _room(self, *frame: list[int]) -> int:
        if (needed := sum(map(len, frame))) >= self._window:
            raise InvalidRequestError(
                f"The model's own markers take {needed} tokens of its context of {self._window}, "
                "which leaves none for text. Raise the setting: rockling set MODEL context=N"
            )
        return self._window - needed

    def _input(self, tokens: list[int], document: int = 0) -> EncoderInput:
        """An empty text still needs a token, to have a vector."""
        return EncoderInput(np.array(tokens or self._blank, np.int32), document)


def _escaped(text: str) -> str:
    return ESCAPE.join(["", *text])


def _truncate_pair(room: int, query: list[int], document: list[int]) -> tuple[list[int], list[int]]:
    """The longer one is cut first."""
    query = query[: max(room // 2, room - len(document))]
    return query, document[: room - len(query)]


def _wordpiece(weights: Weights, size: int) -> wordpiece.WordPiece:
    texts = (llama.llama_vocab_get_text(weights.vocab, token) for token in range(size))
    tokens = [text.decode(errors="replace") for text in texts]
    lowercase = weights.metadata(wordpiece.LOWERCASE_KEY) != "false"
    stated = weights.metadata(wordpiece.STRIP_ACCENTS_KEY)
    strip_accents = {"true": True, "false": False}.get(stated, lowercase)
    # BERT's own id is what llama.cpp assumes too.
    unknown = int(weights.metadata("tokenizer.ggml.unknown_token_id") or 100)
    return wordpiece.WordPiece(
        tokens, min(unknown, size - 1), lowercase=lowercase, strip_accents=strip_accents
    )
