"""A checkpoint's tokenizer, in the terms that GGUF has for one."""

from dataclasses import dataclass
from pathlib import Path

import gguf
from gguf import TokenType

from appliance.core.errors import BadModelError
from appliance.models.convert.architectures import PULL_A_GGUF
from appliance.models.convert.checkpoint import damaged, read_json, read_optional_json
from appliance.models.convert.tokenizer_files import (
    Token,
    TokenizerConfig,
    TokenizerFile,
    chat_templates,
    special_ids,
)

_BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    kinds: list[TokenType]
    merges: list[str]  # Each is two tokens with a space between.
    sentencepiece: bool  # Otherwise it is byte-level BPE.
    whole_words_first: bool  # A word that is a token is taken without merging.
    begin: int | None
    ends: list[int]
    templates: dict[str, str]
    # The rest is behaviour, which is found by running the checkpoint's tokenizer.
    add_begin: bool = False
    add_end: bool = False
    add_space: bool = False
    pre_tokenizer: str = "default"

    def describe(self, writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("llama" if self.sentencepiece else "gpt2")
        writer.add_tokenizer_pre(self.pre_tokenizer)
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        if self.sentencepiece:
            writer.add_token_scores(self._scores())
        else:
            writer.add_token_merges(self.merges)
        writer.add_add_bos_token(self.add_begin)
        writer.add_add_eos_token(self.add_end)
        writer.add_add_space_prefix(self.add_space)
        # Otherwise llama.cpp drops the space before punctuation when it detokenises.
        writer.add_bool("tokenizer.ggml.clean_spaces", False)
        if self.begin is not None:
            writer.add_bos_token_id(self.begin)
        if TokenType.UNKNOWN in self.kinds:
            writer.add_unk_token_id(self.kinds.index(TokenType.UNKNOWN))
        # llama.cpp stops at any of these three, whatever they are called.
        slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for fill, token in zip(slots, self.ends, strict=False):
            fill(token)
        writer.add_chat_template([{"name": n, "template": t} for n, t in self.templates.items()])

    def _scores(self) -> list[float]:
        """SentencePiece joins the pair whose result scores best: the earliest merge's."""
        ranks: dict[str, int] = {}
        for rank, merge in enumerate(self.merges):
            ranks.setdefault(merge.replace(" ", "", 1), rank)
        return [-float(ranks.get(token, len(self.merges))) for token in self.tokens]


def read_vocabulary(folder: Path, size: int) -> Vocabulary:
    """The tokenizer in `folder`, padded to the `size` rows of the model's embedding."""
    file = read_tokenizer_file(folder)
    config = read_optional_json(folder / "tokenizer_config.json", TokenizerConfig)
    added = config.added_tokens_decoder | {token.id: token for token in file.added_tokens}
    entries = _learnt_tokens(file) | {
        token_id: _added_token(token, file) for token_id, token in added.items()
    }
    tokens, kinds = padded(entries, size)
    begins, ends = special_ids(folder, config, tokens)
    return Vocabulary(
        tokens=tokens,
        kinds=kinds,
        merges=[it if isinstance(it, str) else " ".join(it) for it in file.model.merges],
        sentencepiece=file.model.byte_fallback,
        whole_words_first=file.model.ignore_merges,
        # Left unsaid, it would be an arbitrary token of llama.cpp's choosing.
        begin=next(iter(begins + ends), None),
        ends=ends,
        templates=chat_templates(folder, config),
    )


def read_tokenizer_file(folder: Path) -> TokenizerFile:
    if not (folder / "tokenizer.json").exists():
        raise BadModelError(
            "The checkpoint has no tokenizer.json. Copy in the one from the model that it was "
            "trained from, or pull a GGUF build instead."
        )
    return read_json(folder / "tokenizer.json", TokenizerFile)


def padded(
    entries: dict[int, tuple[str, TokenType]], size: int
) -> tuple[list[str], list[TokenType]]:
    if (needed := max(entries, default=0) + 1) > size:
        raise BadModelError(
            f"The tokenizer has {needed} tokens, but the model has only {size}. "
            "Check that the tokenizer and the weights are from the same model."
        )
    rows = [entries.get(row) or (f"[unused row {row}]", TokenType.UNUSED) for row in range(size)]
    tokens = [text for text, _ in rows]
    # llama.cpp reads a token only up to a NUL, and aborts if two read alike.
    if len({token.partition("\0")[0] for token in tokens}) < size:
        raise damaged("tokenizer.json", "it gives the same token two ids")
    return tokens, [kind for _, kind in rows]


def _learnt_tokens(file: TokenizerFile) -> dict[int, tuple[str, TokenType]]:
    model = file.model
    if model.type != "BPE" or not isinstance(model.vocab, dict):
        raise BadModelError(
            f"The tokenizer is of type {model.type:.40}, and only BPE is converted. {PULL_A_GGUF}"
        )
    entries = {token_id: (text, TokenType.NORMAL) for text, token_id in model.vocab.items()}
    if model.byte_fallback:
        if missing := _BYTE_TOKENS - model.vocab.keys():
            raise damaged("tokenizer.json", f"it lacks the byte token {min(missing)}")
        entries |= {model.vocab[text]: (text, TokenType.BYTE) for text in _BYTE_TOKENS}
    return entries


def _added_token(token: Token, file: TokenizerFile) -> tuple[str, TokenType]:
    text = token.content
    if file.model.byte_fallback:
        if text == file.model.unk_token:
            return text, TokenType.UNKNOWN
        if text in _BYTE_TOKENS:
            return text, TokenType.BYTE
        if not token.special:  # llama.cpp looks for these in the raw text.
            text = text.replace("▁", " ")
    return text, TokenType.CONTROL if token.special else TokenType.USER_DEFINED
