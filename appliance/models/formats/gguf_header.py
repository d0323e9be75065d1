"""A GGUF file's metadata and tensor list.

The gguf package's reader makes several numpy arrays for each string, which for a large vocabulary
takes many seconds and hundreds of megabytes.
"""

import math
import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFReader, GGUFValueType, LlamaFileType

from appliance.core.errors import BadModelError
from appliance.core.units import format_size

# The values of general.file_type, by the names of their quantisations.
FILE_TYPES = {it.name.partition("_")[2].lower(): it.value for it in LlamaFileType if "_" in it.name}
FILE_TYPES |= {"q2_0": 41, "f8_e4m3": 42}  # Newer than the gguf package.

_BLOCKS = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}
_NUMBERS = {int(kind): number for kind, number in GGUFReader.gguf_scalar_to_np.items()}
_AGAIN = "Copy or download it again."
_LONGEST_LIST = 2**22
_LONGEST_STRING = 2**26


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: frozenset[str]
    parameters: int
    # How long the file has to be to hold every tensor.
    length: int


def read_header(path: Path) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        header = _Reader(path.name, data).header()
        if (lacking := header.length - len(data)) > 0:
            raise BadModelError(f"{path.name} is truncated: {format_size(lacking)} short. {_AGAIN}")
    return header


def quant_name(file_type: int) -> str | None:
    return next((name for name, value in FILE_TYPES.items() if value == file_type), None)


class _Reader:
    def __init__(self, name: str, data: mmap.mmap) -> None:
        self._name = name
        self._data = data
        self._offset = 0

    def header(self) -> Header:
        _magic, version = self._take(4), self._integer(4)
        if version not in (2, 3):
            raise self._damaged(f"its version is {version}, not 2 or 3")
        tensors, keys = self._count(), self._count()
        metadata = {self._string(): self._value(self._integer(4)) for _ in range(keys)}
        names, parameters, end = set(), 0, 0
        for _ in range(tensors):
            names.add(self._string())
            if (rank := self._integer(4)) > 4:
                raise self._damaged(f"a tensor has {rank} dimensions")
            weights = math.prod(self._integer(8) for _ in range(rank))
            kind, offset = self._integer(4), self._integer(8)
            # llama.cpp may know types that are newer than this table; it checks those itself.
            per_block, block_bytes = _BLOCKS.get(kind, (1, 0))
            parameters += weights
            end = max(end, offset + weights // per_block * block_bytes)
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1 or parameters >= 2**48:
            raise self._damaged("its sizes make no sense")
        padding = -self._offset % alignment if tensors else 0
        return Header(metadata, frozenset(names), parameters, self._offset + padding + end)

    def _value(self, kind: int) -> Any:
        if kind != GGUFValueType.ARRAY:
            return self._values(kind, 1)[0]
        return self._values(self._integer(4), self._count())

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return [self._string() for _ in range(count)]
        if not (number := _NUMBERS.get(kind)):
            raise self._damaged(f"it has a value of type {kind}")
        return list(np.frombuffer(self._take(count * number().itemsize), number).tolist())

    def _string(self) -> str:
        return self._take(self._count(_LONGEST_STRING)).decode(errors="replace")

    def _count(self, most: int = _LONGEST_LIST) -> int:
        if (count := self._integer(8)) > most:
            raise self._damaged(f"it claims a length of {count}")
        return count

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little")

    def _take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self._data):
            raise BadModelError(f"{self._name} is truncated within its header. {_AGAIN}")
        return self._data[start : self._offset]

    def _damaged(self, reason: str) -> BadModelError:
        return BadModelError(f"{self._name} is a damaged GGUF file: {reason}. {_AGAIN}")
