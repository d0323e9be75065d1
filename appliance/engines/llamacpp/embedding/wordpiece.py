"""BERT's tokenizer, from a GGUF vocabulary.

llama.cpp's own keeps only the first letter of a Korean syllable and drops most Indic vowel signs,
so the model would not read those languages as it did in training.
"""

from collections.abc import Sequence

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, set_max_threads

LOWERCASE_KEY = "tokenizer.ggml.normalizer.lowercase"
STRIP_ACCENTS_KEY = "tokenizer.ggml.normalizer.strip_accents"

# GGUF marks the pieces that start a word, where WordPiece marks those that continue one.
_STARTS, _CONTINUES = "▁", "##"
_LONGEST_WORD = 100  # BERT reads a longer one as unknown.


def gguf_spelling(piece: str) -> str:
    continues = piece.startswith(_CONTINUES) and piece != _CONTINUES
    return piece.removeprefix(_CONTINUES) if continues else _STARTS + piece


def _own_spelling(token: str) -> str:
    starts = token.startswith(_STARTS) and token != _STARTS
    return token.removeprefix(_STARTS) if starts else _CONTINUES + token


class WordPiece:
    def __init__(
        self, tokens: Sequence[str], unknown: int, *, lowercase: bool, strip_accents: bool
    ) -> None:
        set_max_threads(1)
        ids = {_own_spelling(token): index for index, token in enumerate(tokens)}
        model = models.WordPiece(
            ids, unk_token=_own_spelling(tokens[unknown]), max_input_chars_per_word=_LONGEST_WORD
        )
        settings = Tokenizer(model)
        settings.normalizer = normalizers.BertNormalizer(
            lowercase=lowercase, strip_accents=strip_accents
        )
        settings.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._tokenizer = settings.compile()

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids
