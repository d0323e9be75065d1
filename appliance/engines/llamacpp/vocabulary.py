"""Text to tokens and back, with a loaded model's own vocabulary."""

from __future__ import annotations

import ctypes
from functools import cached_property

import llama_cpp as llama

from appliance.core.errors import UnsupportedError
from appliance.engines.tokenization import ESCAPED, BaseVocabulary, split

_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
# Merges with nothing, so text after it is tokenized as in the middle of a text.
_SEPARATOR = "\x02"
_SPACE = " \t\n\r\v\f"


class LlamaVocabulary(BaseVocabulary):
    def __init__(self, model: llama.llama_model_p) -> None:
        self._vocab = vocab = llama.llama_model_get_vocab(model)
        self.bos: int = llama.llama_vocab_bos(vocab)
        self.start = [self.bos] if llama.llama_vocab_get_add_bos(vocab) else []
        self._buffer = ctypes.create_string_buffer(256)
        size = llama.llama_vocab_n_tokens(vocab)
        attributes = [llama.llama_vocab_get_attr(vocab, token) for token in range(size)]
        self._flags = {token: flags for token, flags in enumerate(attributes) if flags & _CONTROL}
        super().__init__(size, {it: self.piece(it).decode(errors="replace") for it in self._flags})
        ends = {*self.control_ids, llama.llama_vocab_eos(vocab), llama.llama_vocab_eot(vocab)}
        self.ends = frozenset(token for token in ends if llama.llama_vocab_is_eog(vocab, token))
        count = ctypes.c_int32()
        suppressed = llama.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
        self.suppressed = [suppressed[index] for index in range(count.value)] if suppressed else []
        self._added = tuple(
            self.piece(token).decode(errors="replace")
            for token, flags in enumerate(attributes)
            if flags & llama.LLAMA_TOKEN_ATTR_USER_DEFINED
        )

    def encode(self, text: str, *, add_special: bool) -> list[int]:
        tokens: list[int] = []
        strip_start = False
        for plain, control in split(text, self._control_marks):
            flags = self._flags[self.controls[control]] if control else 0
            plain = plain.lstrip(_SPACE) if strip_start else plain
            plain = plain.rstrip(_SPACE) if flags & llama.LLAMA_TOKEN_ATTR_LSTRIP else plain
            strip_start = bool(flags & llama.LLAMA_TOKEN_ATTR_RSTRIP)
            tokens += self._encode_escaped(plain)
            if control:
                tokens.append(self.controls[control])
        return self._with_start(tokens) if add_special else tokens

    def start_length(self, tokens: list[int]) -> int:
        return int(tokens[:1] == [self.bos])  # A template may print one that the file does not add.

    def encode_plain(self, text: str) -> list[int]:
        data = text.encode()
        room = len(data) + 1
        while data:
            out = (llama.llama_token * room)()
            count = llama.llama_tokenize(self._vocab, data, len(data), out, room, False, False)
            if count >= 0:
                return list(out[:count])
            room = -count
        return []

    def encode_continuing(self, text: str) -> list[int]:
        """Without the space that some vocabularies put before a text."""
        return self.encode_plain(_SEPARATOR + text)[self._separator_length :]

    def encode_infill(self, prefix: str, suffix: str) -> list[int]:
        before = llama.llama_vocab_fim_pre(self._vocab)
        after = llama.llama_vocab_fim_suf(self._vocab)
        middle = llama.llama_vocab_fim_mid(self._vocab)
        if min(before, after, middle) < 0:
            raise UnsupportedError(
                "This model has no tokens for filling in the middle. "
                "Leave out `suffix`, or use a model for code.",
                param="suffix",
            )
        tokens = [before, *self.encode_plain(prefix), after, *self.encode_plain(suffix), middle]
        return self.start + tokens

    def decode(self, tokens: list[int]) -> str:
        # Not llama_detokenize, which also tidies the spaces around punctuation.
        data = b"".join(map(self.piece, tokens))
        adds_a_space = b"".join(map(self.piece, self.encode_plain("a"))).startswith(b" ")
        if adds_a_space:
            data = data.removeprefix(b" ")
        return data.decode(errors="replace")

    def piece(self, token: int) -> bytes:
        size = llama.llama_token_to_piece(
            self._vocab, token, self._buffer, len(self._buffer), 0, True
        )
        if size < 0:
            self._buffer = ctypes.create_string_buffer(-size)
            return self.piece(token)
        return ctypes.string_at(self._buffer, size)

    @cached_property
    def _separator_length(self) -> int:
        return len(self.encode_plain(_SEPARATOR))

    def _encode_escaped(self, text: str) -> list[int]:
        """llama.cpp finds user-defined tokens even in plain text, so an escaped one is cut."""
        escapes = ESCAPED.finditer(text)
        cuts = [found.end() for found in escapes if text.startswith(self._added, found.start(1))]
        spans = zip([0, *cuts], [*cuts, None], strict=True)
        first, *rest = (ESCAPED.sub(r"\1", text[start:end]) for start, end in spans)
        return self.encode_plain(first) + [t for part in rest for t in self.encode_continuing(part)]
