"""From a prompt to its tokens: the part that is the same whichever tokenizer a model has."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping

from appliance.core.errors import InvalidRequestError, prompt_too_long
from appliance.core.events import Token
from appliance.core.request import Infill
from appliance.engines.protocol import ESCAPE, IMAGE, Generate

ESCAPED = re.compile(f"{ESCAPE}(.)", re.DOTALL)
# llama.cpp takes these for control tokens even where a file does not, as with DeepSeek's turns.
LOOKS_LIKE_CONTROL = re.compile(r"<[|\uff5c].+[|\uff5c]>|<(start|end)_of_\w+>|<(eos|EOT|turn\|)>")
_IMAGE_MARKS = re.compile(f"{ESCAPE}.|{IMAGE}", re.DOTALL)


class BaseVocabulary(ABC):
    # What the tokenizer puts before a text.
    start: list[int]

    def __init__(self, size: int, controls: Mapping[int, str]) -> None:
        self.size = size
        self.control_ids = frozenset(controls)
        self.controls = {text: token for token, text in controls.items()}
        texts = sorted(filter(None, self.controls), key=len, reverse=True)
        self._control_marks = re.compile(
            "|".join([f"{ESCAPE}.", *map(re.escape, texts)]), re.DOTALL
        )

    @abstractmethod
    def encode(self, text: str, *, add_special: bool) -> list[int]: ...

    @abstractmethod
    def decode(self, tokens: list[int]) -> str: ...

    @abstractmethod
    def piece(self, token: int) -> bytes: ...

    def describe(self, token: int) -> Token:
        return Token(self.piece(token), token in self.control_ids)

    def check(self, tokens: Iterable[int], field: str) -> None:
        """An id outside the vocabulary would crash the runtime."""
        for token in tokens:
            if not 0 <= token < self.size:
                raise InvalidRequestError(
                    f"`{field}` holds token id {token}, but this model's ids run from 0 to "
                    f"{self.size - 1}. Get ids from /tokenize.",
                    param=field,
                )

    def start_length(self, tokens: list[int]) -> int:
        """How many of a prompt's first tokens have to stay when it is truncated."""
        return len(self.start)

    def _with_start(self, tokens: list[int]) -> list[int]:
        """Many templates print the BOS token themselves, and a second one harms the model."""
        return tokens if tokens[: len(self.start)] == self.start else self.start + tokens


class TextEngine:
    """The part of an `Engine` that its vocabulary answers."""

    _vocabulary: BaseVocabulary

    def _require_vocabulary(self) -> BaseVocabulary:
        """An engine whose model may have none raises here."""
        return self._vocabulary

    def tokenize(self, text: str, *, add_special: bool) -> list[int]:
        return self._require_vocabulary().encode(text, add_special=add_special)

    def detokenize(self, tokens: list[int]) -> str:
        vocabulary = self._require_vocabulary()
        vocabulary.check(tokens, "tokens")
        return vocabulary.decode(tokens)

    def piece(self, token: int) -> bytes:
        return self._require_vocabulary().piece(token)


def split(text: str, marks: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Each stretch of plain text, with the unescaped mark that follows it. The last has none."""
    start = 0
    for match in marks.finditer(text):
        if not match[0].startswith(ESCAPE):
            yield text[start : match.start()], match[0]
            start = match.end()
    yield text[start:], ""


def split_at_images(prompt: str, images: int) -> list[str]:
    """The text before the first image, and that after each."""
    texts = [stretch for stretch, _ in split(prompt, _IMAGE_MARKS)]
    if len(texts) != images + 1:
        raise InvalidRequestError(
            f"The prompt has places for {len(texts) - 1} images, but the request has {images}. "
            "Put the images in a user's message.",
            param="messages",
        )
    return texts


def prompt_tokens(
    command: Generate, vocabulary: BaseVocabulary, context: int
) -> tuple[list[int], int]:
    """The prompt's tokens, and how many were cut from its middle if `command` allows that.

    The reply then gets up to half of what is not kept.
    """
    prompt = command.prompt
    assert not isinstance(prompt, Infill)
    tokens = vocabulary.encode(prompt, add_special=True) if isinstance(prompt, str) else prompt
    vocabulary.check(tokens, "prompt")
    if command.keep is None or len(tokens) < context:
        return list(tokens), 0
    keep = max(command.keep, vocabulary.start_length(tokens))
    if (free := context - keep) < 2:
        raise prompt_too_long(str(len(tokens)), context)
    end = free - max(1, min(command.max_tokens, free // 2))
    return tokens[:keep] + tokens[-end:], len(tokens) - keep - end


def reply_limit(command: Generate, length: int, context: int) -> int:
    """The most tokens that may follow a prompt of `length`, which is refused unless it fits."""
    if not length:
        raise InvalidRequestError("This model needs a prompt that is not empty.", param="prompt")
    if length >= context:
        raise prompt_too_long(str(length), context)
    return min(command.max_tokens, context - length)
