"""A checkpoint's tokenizer, in the terms that GGUF has for one.

GGUF cannot hold the rules that split text into words, only the name of a set built into
llama.cpp. A wrong name gives a model that runs but reads badly, so each is tried on samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
from gguf import TokenType
from tokenizers import Tokenizer

from appliance.core.errors import BadModelError
from appliance.models.convert import native
from appliance.models.convert.architectures import PULL_A_GGUF
from appliance.models.convert.checkpoint import damaged, read_json, read_optional_json, read_text
from appliance.models.convert.tensors import write_header
from appliance.models.formats import tokenizer

_BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))

SAMPLES = (
    "Turn off the kitchen lights, then tell me what's on tomorrow's list.",
    "I'M SURE THEY'LL come; we've said she'd o'clock 'quoted' don't DON'T 'Tis",
    "Meter 7 read 1234567.89 kWh on 2031-04-05 at 06:30, up 12% (1,000 or 10000)   42\n  3rd x86",
    "def toggle(lamp_id):\n\tif lamps[lamp_id].isOn:\n        return HTTPError(404)  # off\n\n\n",
    "a  b   c    d \n e\r\n\r\nf\t\tg!\n\nh?\n/i.\n//j \u00a0k   ",
    '{"room": "hall", "on": true}, <a href="https://example.org/a_b?c=1">$5...</a> --x ==> `y`',
    "Schalte die Küchenbeleuchtung aus. ¿Qué tiempo hará mañana? L'été à Orléans, Đà Nẵng",
    "Выключи свет на кухне. Σβήσε το φως. أطفئ الضوء في المطبخ ١٢٣",
    "请关掉厨房的灯。現在は25度です、エアコンをOFFにして。부엌 불을 꺼 줘",
    "रसोई की बत्ती बंद कर दो ปิดไฟในครัว",
    "Done ✅ 🙂🙂 👩\u200d🔧 21°C ½ m² → “yes” — €9",
)

# Each try takes a second or so, so the common ones come first.
_PRE_TOKENIZERS = (
    *("gpt-2", "qwen2", "smollm", "llama-bpe", "tekken", "dbrx", "gpt-4o", "qwen35"),
    *("deepseek-llm", "deepseek-coder", "deepseek-v3", "falcon", "seed-coder", "bloom", "viking"),
)
_TAKE_WHOLE_WORDS_FIRST = {"llama-bpe", "tekken"}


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
    config = read_optional_json(folder / "tokenizer_config.json", tokenizer.TokenizerConfig)
    added = config.added_tokens_decoder | {token.id: token for token in file.added_tokens}
    entries = _learnt_tokens(file) | {
        token_id: _added_token(token, file) for token_id, token in added.items()
    }
    tokens, kinds = padded(entries, size)
    begins, ends = tokenizer.special_ids(folder, config, tokens)
    return Vocabulary(
        tokens=tokens,
        kinds=kinds,
        merges=[it if isinstance(it, str) else " ".join(it) for it in file.model.merges],
        sentencepiece=file.model.byte_fallback,
        whole_words_first=file.model.ignore_merges,
        # Left unsaid, it would be an arbitrary token of llama.cpp's choosing.
        begin=next(iter(begins + ends), None),
        ends=ends,
        templates=tokenizer.chat_templates(folder, config),
    )


def read_tokenizer_file(folder: Path) -> tokenizer.TokenizerFile:
    if not (folder / "tokenizer.json").exists():
        raise BadModelError(
            "The checkpoint has no tokenizer.json. Copy in the one from the model that it was "
            "trained from, or pull a GGUF build instead."
        )
    return read_json(folder / "tokenizer.json", tokenizer.TokenizerFile)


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


def _learnt_tokens(file: tokenizer.TokenizerFile) -> dict[int, tuple[str, TokenType]]:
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


def _added_token(token: tokenizer.Token, file: tokenizer.TokenizerFile) -> tuple[str, TokenType]:
    text = token.content
    if file.model.byte_fallback:
        if text == file.model.unk_token:
            return text, TokenType.UNKNOWN
        if text in _BYTE_TOKENS:
            return text, TokenType.BYTE
        if not token.special:  # llama.cpp looks for these in the raw text.
            text = text.replace("▁", " ")
    return text, TokenType.CONTROL if token.special else TokenType.USER_DEFINED


def match_tokenizer(vocabulary: Vocabulary, folder: Path, scratch: Path) -> Vocabulary:
    expected, bare = reference_tokens(folder / "tokenizer.json", SAMPLES)
    vocabulary = _with_added_ends(vocabulary, expected[0], bare)
    closest = list(SAMPLES)
    for candidate in _candidates(vocabulary):
        actual = _llama_cpp_tokens(candidate, scratch / "vocabulary.gguf")
        differing = [text for text, a, b in zip(SAMPLES, actual, expected, strict=True) if a != b]
        if not differing:
            return candidate
        closest = min(closest, differing, key=len)
    raise mismatch(closest[0])


def mismatch(sample: str) -> BadModelError:
    return BadModelError(
        f"llama.cpp cannot tokenise as this checkpoint's tokenizer does; they differ on "
        f"{sample[:200]!r}. {PULL_A_GGUF}"
    )


def reference_tokens(path: Path, samples: Sequence[str]) -> tuple[list[list[int]], list[int]]:
    """The tokens of every sample, and of the first with nothing added around it."""
    try:
        settings = Tokenizer.from_str(read_text(path))
        settings.padding = settings.truncation = None
        reference = settings.compile()
        bare = reference.encode(samples[0], add_special_tokens=False).ids
        return [reference.encode(text).ids for text in samples], bare
    except ValueError as error:
        raise damaged(path.name, error) from error


def _with_added_ends(vocabulary: Vocabulary, full: list[int], bare: list[int]) -> Vocabulary:
    """tokenizer_config.json's add_bos_token is often absent or wrong, so go by the output."""
    if full[: len(bare)] != bare:
        vocabulary = replace(vocabulary, add_begin=True, begin=full[0])
    if len(full) > len(bare) + vocabulary.add_begin:
        ends = list(dict.fromkeys([full[-1], *vocabulary.ends]))
        vocabulary = replace(vocabulary, add_end=True, ends=ends)
    return vocabulary


def _candidates(vocabulary: Vocabulary) -> list[Vocabulary]:
    if vocabulary.sentencepiece:
        return [replace(vocabulary, add_space=add_space) for add_space in (True, False)]
    # Whether whole words come first shows only on rare words, which the samples may lack.
    names = sorted(
        _PRE_TOKENIZERS,
        key=lambda name: (name in _TAKE_WHOLE_WORDS_FIRST) != vocabulary.whole_words_first,
    )
    return [replace(vocabulary, pre_tokenizer=name) for name in names]


def _llama_cpp_tokens(vocabulary: Vocabulary, path: Path) -> list[list[int]]:
    writer = gguf.GGUFWriter(None, "llama")  # Any architecture will do for a vocabulary alone.
    vocabulary.describe(writer)
    write_header(writer, path)
    return native.tokenize(path, SAMPLES)
