"""A message's role, and content that arrives as a list of parts."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar, get_args

import msgspec

from appliance.api.bodies import convert
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.request import Image, Message, Role

Value = TypeVar("Value")

ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}

# Where the dialects' many types of block keep what is meant to be read.
_TEXT_FIELDS = (
    *("title", "url", "source", "tool_name"),
    *("text", "refusal", "content", "output", "stdout", "stderr"),
)
_MEDIA = {"audio", "document", "file", "image", "media", "pdf", "video"}
# Of a type, be it spelled video_url, video-url or videoUrl.
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+")


def role_of(name: str, field: str, roles: Mapping[str, Role] = ROLES) -> Role:
    if (role := roles.get(name.strip().lower())) is None:
        raise InvalidRequestError(f"`{field}` has to be one of: {', '.join(roles)}.", param=field)
    return role


def message_of(role: Role, parts: Iterable[str | Image]) -> Message:
    """Texts are joined by line breaks, and each image keeps its place among them."""
    texts: list[str] = []
    images: list[Image] = []
    length = 0
    for part in parts:
        if isinstance(part, Image):
            images.append(msgspec.structs.replace(part, offset=length))
        elif part:
            length += len(part) + bool(texts)
            texts.append(part)
    return Message(role, "\n".join(texts), images)


def other_part(part: Mapping[str, object], kind: str, field: str) -> str:
    """Of a type without a meaning here, only the text counts. Media are never lost in silence."""
    words = [word.lower() for word in _WORD.findall(kind[:200])]
    # A hosted tool may be named for a medium, as in file_search_call.
    if _MEDIA.intersection(words) and words[-1] not in ("call", "result"):
        raise UnsupportedError(
            f"`{field}.type` is {kind[:40]!r}. Rockling reads text and images; send those.",
            param=f"{field}.type",
        )
    return text_in(part)


def text_in(block: object) -> str:
    match block:
        case str(text) | {"type": "text", "data": str(text)}:
            return text
        case list():
            return "\n".join(filter(None, map(text_in, block)))
        case dict():
            return text_in([block[name] for name in _TEXT_FIELDS if name in block])
    return ""


def type_of(part: Mapping[str, object], field: str) -> str:
    """It is read first, since a new type may use a known field's name for something else."""
    return convert(part.get("type") or "", str, f"{field}.type")


def required(value: Value | None, field: str) -> Value:
    """For a field that only some types of part have to have."""
    if value is None:
        raise InvalidRequestError(f"`{field}` is required.", param=field)
    return value
