"""From a request's bytes to typed values, with errors that name the field."""

import codecs
import json
import re
from typing import Any, TypeVar

import msgspec

from appliance.core.errors import InvalidRequestError
from appliance.core.json_depth import is_deeper_than

Shape = TypeVar("Shape")

# Escaped backslashes and whole pairs come first, so that the group has only what is left.
_HALF_PAIR = re.compile(rb"(?i)(?:\\\\)++|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})")


def decode_json(text: bytes | bytearray) -> Any:
    """Half of a surrogate pair, which JavaScript leaves where it cuts an emoji, becomes U+FFFD."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        mended = bytearray(text)
    for found in _HALF_PAIR.finditer(text):
        if found[1]:
            mended[found.start() : found.end()] = rb"\ufffd"
    return msgspec.json.decode(mended)


def parse_json(body: bytes | bytearray, max_depth: int) -> dict[str, Any]:
    """The body's object, whatever its Content-Type says. A null counts as absent."""
    try:
        encoding = json.detect_encoding(body)  # PowerShell writes UTF-16, Notepad a BOM.
        body = body if encoding == "utf-8" else codecs.decode(body, encoding).encode()
        if is_deeper_than(body, max_depth):
            raise InvalidRequestError(
                f"The JSON is nested more than {max_depth} deep. Flatten it, or raise the limit: "
                "rockling config max_json_depth=N"
            )
        document = decode_json(body)
    except UnicodeError:
        raise InvalidRequestError(
            "The body is not valid UTF-8. Send it in that encoding."
        ) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequestError(
            f"The body is not valid JSON ({error}). Send one object."
        ) from None
    if not isinstance(document, dict):
        raise InvalidRequestError("The body has to be a JSON object, in braces.")
    return {name: value for name, value in document.items() if value is not None}


def convert(document: object, shape: type[Shape], within: str = "") -> Shape:
    """Lenient, because some apps pass numbers on as the owner typed them."""
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).partition(" - at `")
        field = (within + place.rpartition("$")[2].rstrip("`")).lstrip(".")
        if missing := re.fullmatch(r"Object missing required field `(.+)`", reason):
            field = f"{field}.{missing[1]}".lstrip(".")
            raise InvalidRequestError(f"`{field}` is required.", param=field) from None
        raise InvalidRequestError(f"`{field}` is not valid: {reason[:200]}.", param=field) from None
