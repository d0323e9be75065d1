"""A BERT checkpoint's tokenizer, checked against the one that a worker builds from the result."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import msgspec
from gguf import TokenType

from appliance.core.errors import BadModelError
from appliance.engines.llamacpp.embedding.wordpiece import (
    LOWERCASE_KEY,
    STRIP_ACCENTS_KEY,
    WordPiece,
    gguf_spelling,
)
from appliance.models.convert import vocabulary
from appliance.models.convert.architectures import PULL_A_GGUF
from appliance.models.convert.checkpoint import damaged, read_json


class _Normalizer(msgspec.Struct):
    lowercase: bool = False
    strip_accents: bool | None = None


class _Normalizing(msgspec.Struct):
    normalizer: _Normalizer | None = None


@dataclass(frozen=True)
class WordPieces:
    tokens: list[str]
    kinds: list[TokenType]
    unknown: int
    begin: int
    separator: int
    lowercase: bool
    strip_accents: bool

    def describe(self, writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("bert")
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        writer.add_unk_token_id(self.unknown)
        writer.add_bos_token_id(self.begin)
        writer.add_sep_token_id(self.separator)
        writer.add_bool(LOWERCASE_KEY, self.lowercase)
        writer.add_bool(STRIP_ACCENTS_KEY, self.strip_accents)


def read_wordpieces(folder: Path, size: int) -> WordPieces:
    path, file = folder / "tokenizer.json", vocabulary.read_tokenizer_file(folder)
    model = file.model
    if model.type != "WordPiece" or not isinstance(model.vocab, dict):
        raise BadModelError(
            f"The tokenizer is of type {model.type:.40}, and BERT is converted only with "
            f"WordPiece. {PULL_A_GGUF}"
        )
    if model.unk_token is None or model.unk_token not in model.vocab:
        raise damaged(path.name, "it has no token for unknown words")
    words = [token for token in file.added_tokens if not token.special]
    pieces = model.vocab | {token.content: token.id for token in words}
    tokens, kinds = vocabulary.padded(
        {token_id: (gguf_spelling(text), TokenType.NORMAL) for text, token_id in pieces.items()}
        | {it.id: (it.content, TokenType.CONTROL) for it in file.added_tokens if it.special},
        size,
    )
    samples = [*vocabulary.SAMPLES, *(f"a {token.content} b" for token in words)]
    expected, _ = vocabulary.reference_tokens(path, samples)
    if len(expected[0]) < 2:
        raise vocabulary.mismatch(samples[0])
    normalizer = read_json(path, _Normalizing).normalizer or _Normalizer()
    lowercase, strips = normalizer.lowercase, normalizer.strip_accents
    found = WordPieces(
        tokens,
        kinds,
        unknown=model.vocab[model.unk_token],
        begin=expected[0][0],
        separator=expected[0][-1],
        lowercase=lowercase,
        strip_accents=lowercase if strips is None else strips,
    )
    ours = WordPiece(tokens, found.unknown, lowercase=lowercase, strip_accents=found.strip_accents)
    for text, ids in zip(samples, expected, strict=True):
        if [found.begin, *ours.encode(text), found.separator] != ids:
            raise vocabulary.mismatch(text)
    return found
