"""Request options that all dialects spell alike."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from appliance.api.bodies import convert
from appliance.errors import InvalidRequestError, UnsupportedError
from appliance.request import Image, Tool
from appliance.settings.model import Sampling, StopStrings
from appliance.units import parse_duration

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def sampling_overrides(options: Mapping[str, object], within: str = "") -> dict[str, object]:
    given = {k: options[k] for k in Sampling.__struct_fields__ if options.get(k) is not None}
    checked = convert(given, Sampling, within)
    return {name: getattr(checked, name) for name in given}


def stop_strings(value: object, field: str) -> tuple[str, ...]:
    return convert([value] if isinstance(value, str) else value, StopStrings, field)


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


def tool(name: str, description: str | None, parameters: dict[str, Any] | None) -> Tool:
    if not 0 < len(name) <= 128 or not name.isprintable() or re.search(r"""[\s"'<>\\]""", name):
        raise InvalidRequestError(
            f"{name[:128]!r} cannot name a tool. Use letters, digits, dots, hyphens and underscores.",
            param="tools",
        )
    return Tool(name, description or "", parameters or {"type": "object", "properties": {}})
