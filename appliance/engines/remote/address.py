"""A server's address and key, from whatever the owner pasted."""

import re
import string

import httpx

from appliance.core.errors import InvalidRequestError

# What follows the base in OpenAI's routes, Anthropic's and Ollama's, and in the panel's pages.
_ROUTE = re.compile(
    r"(?i)/((chat/)?completions|embeddings|rerank|responses|messages|models"
    r"|api/(chat|generate|embed|tags)|admin/\w+)$"
)
_WRAPPING = f"{string.whitespace}\xa0\u200b\ufeff\"'`<>\u2018\u2019\u201c\u201d"


def base_urls(text: str) -> list[str]:
    """Where the server's routes may start, the likelier first."""
    text = text.strip(_WRAPPING)
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        usable = url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", url.host)
    except (httpx.InvalidURL, ValueError):
        usable = False
    # The text is not quoted back, because it may be the key.
    if not usable or not 0 < (80 if url.port is None else url.port) < 2**16:
        raise InvalidRequestError(
            "That is not a server's address. Give one such as http://desktop.local:8080.",
            param="url",
        )
    if url.userinfo:
        raise InvalidRequestError(
            "The address holds a password. Leave that out, and give the server's key separately.",
            param="url",
        )
    path = _ROUTE.sub("", url.raw_path.decode().partition("?")[0].rstrip("/"))
    prefix = re.sub(r"(?i)/(v1|admin)$", "", path)
    root = f"{url.scheme}://{url.netloc.decode()}{prefix}"
    return [f"{root}/v1", root] if path and prefix == path else [f"{root}/v1"]


def is_same_server(text: str, url: str) -> bool:
    return httpx.URL(base_urls(text)[0]).join("/") == httpx.URL(url).join("/")


def clean_key(text: str) -> str:
    key = re.sub(r"(?i)^(authorization:\s*)?bearer\s+", "", text.strip(_WRAPPING))
    if not re.fullmatch(r"[!-~]{0,4096}", key):
        raise InvalidRequestError(
            "The key has characters that no key has. Copy it again.", param="key"
        )
    return key
