"""Walking through an .flm file, which has no magic, and which fastllm trusts to be whole."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from appliance.core.errors import BadModelError
from appliance.engines.fastllm.shape import Shape

# By fastllm's code for it, each number format's name and bits.
_FORMATS = {
    0: ("float32", 32),
    1: ("bfloat16", 16),
    7: ("float16", 16),
    3: ("int8", 8),
    4: ("int4", 4),
    8: ("int4", 4),
    9: ("int4", 4),
}
_GROUPED = 9
_MOST_ENTRIES = 2**20
_LONGEST_TEXT = 2**24


@dataclass(frozen=True)
class FlmContents:
    shape: Shape
    parameters: int
    # The format that most of its matrices have.
    precision: str
    # Rather than using the embeddings for it.
    has_output_layer: bool


class _MalformedError(Exception):
    pass


def read(path: Path) -> FlmContents:
    try:
        with path.open("rb") as file:
            return _FlmReader(file).contents(path.name)
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except EOFError:
        problem = "is truncated"
    except _MalformedError:
        problem = "is damaged, or no model of fastllm's"
    raise BadModelError(f"{path.name} {problem}. Copy or download it again.")


class _FlmReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size

    def contents(self, name: str) -> FlmContents:
        self._number(1, 2)  # The version.
        config = self._table()
        adapters = config.get("peft_size", "0")
        if not adapters.isdecimal() or len(adapters) > 6:
            raise _MalformedError
        for _ in range(int(adapters)):
            self._text()
            self._table()
        self._skip_tokenizer(config)
        weights = [self._weight() for _ in range(self._number(1))]
        shape = Shape.of(config, name)
        # Token ids and the buffer for logits are bounded by the stated size.
        tables = [dims for key, dims, _ in weights if "embed" in key or _is_output(key)]
        if not tables or any(len(dims) == 2 and dims[0] != shape.vocab_size for dims in tables):
            raise _MalformedError
        formats = Counter(precision for _, dims, precision in weights if len(dims) > 1)
        return FlmContents(
            shape,
            sum(math.prod(dims) for _, dims, _ in weights),
            max(formats, key=formats.__getitem__, default="float32"),
            any(_is_output(key) for key, _, _ in weights),
        )

    def _skip_tokenizer(self, config: dict[str, str]) -> None:
        scored = config.get("tokenizer_use_score") == "1"
        for _ in range(self._number()):
            self._skip(4 * (self._number() + 1 + scored))  # Four bytes a letter, an id, a score.
        if config.get("tokenizer_has_special_tokens") == "1":
            for _ in range(self._number()):
                self._text()

    def _weight(self) -> tuple[str, list[int], str]:
        name = self._text()
        dims = [self._number(1, 2**31) for _ in range(self._number(1, 8))]
        if (code := self._number()) not in _FORMATS:
            raise _MalformedError
        precision, bits = _FORMATS[code]
        if bits < 16:  # The least and the greatest value of each row, or of each group in it.
            axis = self._number(-1, len(dims) - 1)
            ranges = 1 if axis < 0 else dims[axis]
            if code == _GROUPED:
                ranges *= self._number(1)
                self._number(1)
            self._skip(8 * ranges)
        self._skip((math.prod(dims) * bits + 7) // 8)
        return name, dims, precision

    def _table(self) -> dict[str, str]:
        return {self._text(): self._text() for _ in range(self._number())}

    def _text(self) -> str:
        return self._bytes(self._number(0, _LONGEST_TEXT)).decode(errors="replace")

    def _number(self, least: int = 0, most: int = _MOST_ENTRIES) -> int:
        number = int.from_bytes(self._bytes(4), "little", signed=True)
        if not least <= number <= most:
            raise _MalformedError
        return number

    def _bytes(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise EOFError
        return data

    def _skip(self, count: int) -> None:
        if self._file.tell() + count > self._size:
            raise EOFError
        self._file.seek(count, os.SEEK_CUR)


def _is_output(weight: str) -> bool:
    return weight.endswith(("lm_head.weight", "output_layer.weight")) or weight == "output.weight"
