"""Parts of a reply that several dialects encode alike, and server-sent events."""

import struct
from collections.abc import Mapping

import msgspec

from appliance.core.events import Token

Json = dict[str, object]

EVENT_STREAM = "text/event-stream"
# A comment, which every reader skips.
SSE_HEARTBEAT = b": working\n\n"


def token_logprob(piece: bytes, logprob: float | None) -> Json:
    return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}


def token_odds(token: Token) -> Json:
    alternatives = [token_logprob(*alternative) for alternative in token.alternatives]
    return token_logprob(token.piece, token.logprob) | {"top_logprobs": alternatives}


def vector_json(vector: bytes) -> msgspec.Raw:
    """Already JSON: a full batch is millions of numbers, which callers spell out in a thread."""
    return msgspec.Raw(msgspec.json.encode(struct.unpack(f"<{len(vector) // 4}f", vector)))


def data_event(payload: Mapping[str, object]) -> bytes:
    return b"data: " + msgspec.json.encode(payload) + b"\n\n"


def named_event(name: str, /, **fields: object) -> bytes:
    return f"event: {name}\n".encode() + data_event({"type": name, **fields})
