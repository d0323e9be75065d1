"""A message's role, and content that arrives as a list of parts."""

from collections.abc import Iterable, Mapping
from typing import TypeVar, get_args

import msgspec

from appliance.core.errors import InvalidRequestError
from appliance.core.request import Image, Message, Role

Value = TypeVar("Value")

ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}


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


def required(value: Value | None, field: str) -> Value:
    """For a field that only some types of part have to have."""
    if value is None:
        raise InvalidRequestError(f"`{field}` is required.", param=field)
    return value
