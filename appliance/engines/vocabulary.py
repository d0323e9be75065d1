"""Text to tokens and back, with the tokenizer files that were stored beside the model."""

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from tokenizers import Tokenizer, Truncation

from appliance.core.errors import BadModelError
from appliance.engines.protocol import ESCAPE
from appliance.engines.tokenization import ESCAPED, LOOKS_LIKE_CONTROL, BaseVocabulary, split

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level tokenizers spell each unprintable byte with a letter from U+0100 on.
_UNPRINTABLE = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
_LETTER_TO_BYTE = dict(enumerate(_UNPRINTABLE, 256))

# The tokenizers library makes a table as long as the highest id, and aborts if that does not fit.
_Id = Annotated[int, msgspec.Meta(ge=0, lt=2**22)]


class _TokenText(msgspec.Struct):
    content: str
    special: bool = False


class _AddedToken(_TokenText):
    id: _Id = 0


class _TokenizerModel(msgspec.Struct):
    vocab: dict[str, _Id] | list[object] = {}  # A list in Unigram models.


class _TokenizerFile(msgspec.Struct):
    model: _TokenizerModel
    added_tokens: list[_AddedToken] = []
    decoder: object = None


class _EosConfig(msgspec.Struct):
    eos_token: str | _TokenText | None = None
    eos_token_id: int | list[int] | None = None


class HfVocabulary(BaseVocabulary):
    def __init__(self, path: Path) -> None:
        try:
            source = path.read_text("utf-8-sig")
            parsed = msgspec.json.decode(source, type=_TokenizerFile)
            settings = Tokenizer.from_str(source)
            settings.padding = settings.truncation = None
            unflagged = (token.content for token in parsed.added_tokens if not token.special)
            settings.add_special_tokens([t for t in unflagged if LOOKS_LIKE_CONTROL.fullmatch(t)])
            self._tokenizer = settings.compile()
        except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise BadModelError(
                f"{path.name} cannot be read ({str(error)[:200]}). Pull the model again, or "
                "import it with `--tokenizer DIR` naming a good copy."
            ) from None
        self._byte_level = "ByteLevel" in str(parsed.decoder)
        self._added = self._tokenizer.added_tokens
        size = max(self._tokenizer.get_vocab_size(), max(self._added, default=0) + 1)
        special = {token: it.content for token, it in self._added.items() if it.special}
        super().__init__(size, special)
        self.ends = frozenset(self._read_ends(path.parent))
        framed, bare = self.encode_plain("a", framed=True), self.encode_plain("a")
        self.start = framed[: framed.index(bare[0])] if bare else []
        # Some put a space before a whole text, and none after a control token.
        self._spaces_only_the_start = any(
            self._tokenizer.encode(f"{control}a", add_special_tokens=False).ids[1:] != bare
            for control in sorted(filter(None, self.controls), key=len, reverse=True)[:1]
        )

    @functools.cached_property
    def longest_token(self) -> int:
        return max(map(len, self._tokenizer.get_vocab()), default=1)

    def find(self, spelling: str) -> int | None:
        return self._tokenizer.token_to_id(spelling)

    def encode(self, text: str, *, add_special: bool) -> list[int]:
        if ESCAPE in text:
            tokens = self._encode_in_stretches(text)
        else:
            tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        return self._with_start(tokens) if add_special else tokens

    def encode_plain(self, text: str, *, framed: bool = False, most: int = 2**31) -> list[int]:
        """Control tokens count as text. Those that frame a text survive its being cut."""
        return self._tokenizer.encode(
            text[: most * self.longest_token] if len(text) > most else text,
            add_special_tokens=framed,
            encode_special_tokens=True,
            truncation=Truncation(max_length=most),
        ).ids

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=False)

    def piece(self, token: int) -> bytes:
        if token in self._added:
            return self._added[token].content.encode()
        spelling = (self._tokenizer.id_to_token(token) if token >= 0 else None) or ""
        if self._byte_level:
            return spelling.translate(_LETTER_TO_BYTE).encode("latin-1", "replace")
        byte = _BYTE_TOKEN.fullmatch(spelling)
        return bytes.fromhex(byte[1]) if byte else spelling.replace("\u2581", " ").encode()

    def _encode_in_stretches(self, text: str) -> list[int]:
        tokens: list[int] = []
        for index, (stretch, control) in enumerate(split(text, self._control_marks)):
            tokens += self._encode_stretch(stretch, first=not index)
            if control:
                tokens.append(self.controls[control])
        return tokens

    def _encode_stretch(self, stretch: str, *, first: bool) -> list[int]:
        text = ESCAPED.sub(r"\1", stretch)
        if self._spaces_only_the_start and not first:
            # A line break takes the space instead, and is cut off again.
            lead, tokens = self.encode_plain("\n"), self.encode_plain(f"\n{text}")
            if tokens[: len(lead)] == lead:
                return tokens[len(lead) :]
        return self.encode_plain(text)

    def _read_ends(self, folder: Path) -> Iterable[int]:
        """A runtime may know only one of a model's end tokens."""
        for name in ("tokenizer_config.json", "generation_config.json", "config.json"):
            with suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
                ends = msgspec.json.decode((folder / name).read_text("utf-8-sig"), type=_EosConfig)
                named, ids = ends.eos_token, ends.eos_token_id
                spelling = named.content if isinstance(named, _TokenText) else named
                found = [*(ids if isinstance(ids, list) else [ids]), self.find(spelling or "")]
                yield from (token for token in found if token is not None)
