"""Server-sent events, which carry OpenAI's and Anthropic's streams."""

from collections.abc import Mapping

import msgspec

MEDIA_TYPE = "text/event-stream"
# A comment, which every reader skips.
HEARTBEAT = b": working\n\n"


def data_event(payload: Mapping[str, object]) -> bytes:
    return b"data: " + msgspec.json.encode(payload) + b"\n\n"


def named_event(name: str, /, **fields: object) -> bytes:
    return f"event: {name}\n".encode() + data_event({"type": name, **fields})
