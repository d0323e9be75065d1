"""A GGUF file's metadata and tensor list.

The gguf package's reader makes several numpy arrays for each string, which for a large vocabulary
takes many seconds and hundreds of megabytes.
"""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf.constants import GGML_QUANT_SIZES

_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING, _ARRAY = 8, 9
_LONGEST_LIST = 2**22
_LONGEST_STRING = 2**26


class TruncatedError(Exception):
    pass


class MalformedError(Exception):
    pass


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: frozenset[str]
    parameters: int
    # How long the file has to be to hold every tensor.
    length: int


def read_header(path: Path) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _Reader(data).header()


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._offset = 0

    def header(self) -> Header:
        _magic, version = self._numbers("I", 2)
        if version not in (2, 3):
            raise MalformedError(f"its version is {version}, not 2 or 3")
        tensors, keys = self._count(), self._count()
        metadata = {self._string(): self._value(*self._numbers("I")) for _ in range(keys)}
        names, parameters, end = set(), 0, 0
        for _ in range(tensors):
            names.add(self._string())
            (rank,) = self._numbers("I")
            if rank > 4:
                raise MalformedError(f"a tensor has {rank} dimensions")
            weights = math.prod(self._numbers("Q", rank))
            (kind,), (offset,) = self._numbers("I"), self._numbers("Q")
            # llama.cpp may know types that are newer than this table; it checks those itself.
            per_block, block_bytes = GGML_QUANT_SIZES.get(kind, (1, 0))
            parameters += weights
            end = max(end, offset + weights // per_block * block_bytes)
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1 or parameters >= 2**48:
            raise MalformedError("its sizes make no sense")
        padding = -self._offset % alignment if tensors else 0
        return Header(metadata, frozenset(names), parameters, self._offset + padding + end)

    def _value(self, kind: int) -> Any:
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        return self._values(self._numbers("I")[0], self._count())

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self._string() for _ in range(count)]
        if kind not in _NUMBERS:
            raise MalformedError(f"it has a value of type {kind}")
        return list(self._numbers(_NUMBERS[kind], count))

    def _string(self) -> str:
        return self._take(self._count(_LONGEST_STRING)).decode(errors="replace")

    def _count(self, most: int = _LONGEST_LIST) -> int:
        count = int.from_bytes(self._take(8), "little")
        if count > most:
            raise MalformedError(f"it claims a length of {count}")
        return count

    def _numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self._data):
            raise TruncatedError
        return self._data[start : self._offset]
