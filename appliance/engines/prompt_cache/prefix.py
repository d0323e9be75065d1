"""Tokens that a model has read, in a form that sorts and compares quickly."""

from array import array
from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_64_digest

from appliance.engines.protocol import Adapter

# An image's cells are hashes, which need more than a token's four.
_CELL_BYTES = 8


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return _common_cells(array("q", first).tobytes(), array("q", second).tobytes())


def _common_cells(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    difference = int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])
    return (8 * size - difference.bit_length()) // (8 * _CELL_BYTES)


class Prefix(Struct, frozen=True):
    # A cell for the variant, and then one for each token.
    key: bytes
    # Whether its state can be taken back to fewer tokens. A recurrent one cannot.
    rewinds: bool = True
    # The path of its adapter, since it is kept no longer than that file.
    adapter: str | None = None

    @classmethod
    def of(cls, variant: object, tokens: Sequence[int], *, rewinds: bool = True) -> "Prefix":
        """`variant` is whatever besides the tokens shapes the state, such as an adapter."""
        key = xxh3_64_digest(repr(variant).encode()) + array("q", tokens).tobytes()
        return cls(key, rewinds, variant.path if isinstance(variant, Adapter) else None)

    def __len__(self) -> int:
        return len(self.key) // _CELL_BYTES - 1

    @property
    def tokens(self) -> list[int]:
        return array("q", self.key[_CELL_BYTES:]).tolist()

    def start(self, length: int) -> "Prefix":
        return Prefix(self.key[: (length + 1) * _CELL_BYTES], self.rewinds, self.adapter)

    def shares(self, other: "Prefix") -> int:
        return max(0, _common_cells(self.key, other.key) - 1)

    def usable_for(self, wanted: "Prefix") -> int:
        shared = self.shares(wanted)
        return shared if self.rewinds or shared == len(self) else 0

    def covers(self, other: "Prefix") -> bool:
        return self.usable_for(other) == len(other) and (self.rewinds or not other.rewinds)
