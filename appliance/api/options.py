"""Request options that all dialects spell alike."""

import base64
import re
import sys
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from appliance.api.bodies import convert
from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.request import Chat, Effort, Image
from appliance.core.units import parse_duration
from appliance.settings.model import Sampling, StopStrings

Alternatives = Annotated[int, Meta(ge=0, le=20)]

_EFFORTS: dict[str, Effort] = {"low": "low", "medium": "medium"}
_EFFORTS |= dict.fromkeys(("high", "xhigh", "ultra", "max"), "high")
_THINKING = {
    **dict.fromkeys(("false", "off", "none", "minimal"), False),
    **dict.fromkeys(("true", "on", *_EFFORTS), True),
}
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def filled_in(options: Mapping[str, object]) -> dict[str, object]:
    """Apps pass on an option that the owner left blank as null or as empty text."""
    return {name: value for name, value in options.items() if value not in (None, "")}


def sampling_overrides(options: Mapping[str, object], within: str = "") -> dict[str, object]:
    names = Sampling.__struct_fields__
    given = filled_in({name: options.get(name) for name in names})
    checked = convert(given, Sampling, within)
    return {name: getattr(checked, name) for name in given}


def stop_strings(value: object, field: str) -> tuple[str, ...]:
    return convert([value] if isinstance(value, str) else value, StopStrings, field)


def with_reasoning(chat: Chat, switch: object, field: str) -> Chat:
    """From a boolean or a level of effort."""
    word = "" if switch is None else str(switch).strip().lower()
    if word and word not in _THINKING:
        words = ", ".join(_THINKING)
        raise InvalidRequestError(f"`{field}` has to be one of: {words}.", param=field)
    return replace(chat, think=_THINKING[word], effort=_EFFORTS.get(word)) if word else chat


def tokens_to_keep(count: int) -> int:
    """In llama.cpp and in Ollama, a negative count is the whole prompt."""
    return count if count >= 0 else sys.maxsize


def keep_alive_seconds(value: str | float | None) -> float | None:
    try:
        return None if value in (None, "") else parse_duration(str(value))
    except ValueError as error:
        raise InvalidRequestError(
            f"`keep_alive` is not valid: {error}.", param="keep_alive"
        ) from None


def image(text: str, field: str, offset: int = 0) -> Image:
    """From base64 or a data URL, however it is wrapped or padded."""
    text = text.strip()
    if re.match(r"(?i)[a-z][a-z0-9+.-]{0,15}://", text):
        raise UnsupportedError(
            f"`{field}` is an address, and Rockling does not fetch images. "
            "Send the image itself, as base64 or a data URL.",
            param=field,
        )
    encoded = text.partition(",")[2] if text[:5].lower() == "data:" else text
    try:
        digits = encoded.encode("ascii").translate(_URL_SAFE, b" \t\r\n=")
        data = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        data = b""
    if not data:
        raise InvalidRequestError(
            f"`{field}` is not an image in base64. Encode its file.", param=field
        )
    return Image(data, offset)


def refuse_fields(document: Mapping[str, object], remedies: Mapping[str, str]) -> None:
    """Unknown fields are hints, but to ignore one of these would change the answer."""
    for field, remedy in remedies.items():
        if document.get(field):
            raise UnsupportedError(f"`{field}` is not supported. {remedy}", param=field)
