"""Parts of a reply that several dialects spell alike."""

import struct

import msgspec

Json = dict[str, object]


def scored(piece: bytes, logprob: float | None) -> Json:
    return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}


def numbers(vector: bytes) -> msgspec.Raw:
    """Already JSON: a full batch is millions of numbers, which callers spell out in a thread."""
    return msgspec.Raw(msgspec.json.encode(struct.unpack(f"<{len(vector) // 4}f", vector)))
