"""Origins, the Hub's address, and the secrets that a URL can carry."""

import hashlib
import ipaddress
import os
import re
from urllib.parse import unquote

import httpx

from appliance.core.errors import InvalidRequestError
from appliance.models.formats.registry import ADDRESS_SUFFIXES

_SECRET_PARAMETER = re.compile(
    r"token|key|secret|passw|auth|credential|signature|^sig$|^expires$|^policy$|^x-(amz|goog)-",
    re.IGNORECASE,
)
# These only grant access. Any other secret may also say which file is meant, as in a share link.
_CREDENTIAL = re.compile(
    r"(access_)?token|signature|sig|expires|policy|x-(amz|goog)-.*", re.IGNORECASE
)


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def segments(url: httpx.URL) -> list[str]:
    # Split before decoding: a revision such as refs%2Fpr%2F1 is one segment.
    path = url.raw_path.decode().partition("?")[0]
    return [unquote(segment) for segment in path.split("/") if segment]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_url(text: str) -> httpx.URL | None:
    """The HTTP or HTTPS URL in `text`, if that is what it is."""
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
        # Copying drops a default port that followed a scheme in capitals.
        return url.copy_with(fragment=None) if usable else None
    except (httpx.InvalidURL, ValueError):
        return None


def without_secrets(url: httpx.URL) -> httpx.URL:
    """`url` as it may be stored and shown: no password, token or signature."""
    pairs = url.query.decode().split("&")
    secrets = {name for pair in pairs if _SECRET_PARAMETER.search(name := pair.split("=")[0])}
    query = "&".join(pair for pair in pairs if pair.split("=")[0] not in secrets)
    public = url.copy_with(userinfo=b"", query=query.encode() or None)
    names_its_file = url.path.lower().endswith(ADDRESS_SUFFIXES)
    if not secrets or (names_its_file and all(map(_CREDENTIAL.fullmatch, secrets))):
        return public
    return public.copy_with(fragment=hashlib.sha256(url.query).hexdigest()[:12])


def hub_endpoint() -> httpx.URL:
    if url := parse_url(os.environ.get("HF_ENDPOINT", "").strip() or "https://huggingface.co"):
        return url
    raise InvalidRequestError(
        "HF_ENDPOINT is not a web address. Unset it, or give one such as https://huggingface.co."
    )


def hub_address() -> str:
    return str(without_secrets(hub_endpoint())).rstrip("/")
