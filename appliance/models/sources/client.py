"""The HTTP client for sources, and the rule that a secret goes to its own origin alone."""

import base64
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

import httpx
import msgspec

from appliance.core.errors import SourceError
from appliance.core.home import variable
from appliance.core.http_client import internet_client
from appliance.models.sources import urls

_TOKEN = re.compile(r"[!-~]+")


class _Grant(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class Keyring(httpx.Auth):
    """Holds secrets in memory and adds to each request only those of its own origin."""

    def __init__(self) -> None:
        self._authorizations: dict[str, str] = {}
        self._registry_tokens: dict[str, str] = {}
        self._signed: dict[httpx.URL, httpx.URL] = {}
        hub = urls.hub_endpoint()
        self.keep(hub)
        token, place = _hub_token()
        if token:
            if not _TOKEN.fullmatch(token):
                raise SourceError(f"{place} has characters that no token has. Copy it again.")
            self._authorizations[urls.origin(hub)] = f"Bearer {token}"

    def keep(self, url: httpx.URL) -> str:
        """Take the secrets out of `url`. Requests for what remains get them back."""
        public = urls.without_secrets(url)
        self._signed[public] = url.copy_with(userinfo=b"")
        if url.userinfo:
            login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self._authorizations[urls.origin(url)] = f"Basic {login}"
        return str(public)

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        request.url = self._signed.get(request.url, request.url)
        origin = urls.origin(request.url)
        to_registry = request.url.path.startswith("/v2/")
        request.headers.pop("Authorization", None)
        if to_registry and origin in self._registry_tokens:
            request.headers["Authorization"] = f"Bearer {self._registry_tokens[origin]}"
        elif origin in self._authorizations:
            request.headers["Authorization"] = self._authorizations[origin]
        response = yield request
        if not (to_registry and (token_url := _token_url(response))):
            return
        reply = yield httpx.Request("GET", token_url, extensions=request.extensions)
        if token := await _granted_token(reply):
            self._registry_tokens[origin] = token
            request.headers["Authorization"] = f"Bearer {token}"
        yield request


def _hub_token() -> tuple[str, str]:
    """The token, and where it is kept: in HF_TOKEN, or else where `hf auth login` puts it."""
    if token := variable("HF_TOKEN"):
        return token, "HF_TOKEN"
    home = variable("HF_HOME") or Path(variable("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    path = Path(variable("HF_TOKEN_PATH") or Path(home, "token"))
    with suppress(OSError, RuntimeError):  # The second is for a user without a home.
        token = path.expanduser().read_text(errors="replace").strip()
    return token, str(path)


def _token_url(response: httpx.Response) -> httpx.URL | None:
    """Where a registry's challenge says that a token can be had."""
    scheme, _, details = response.headers.get("WWW-Authenticate", "").partition(" ")
    if response.status_code != 401 or scheme.lower() != "bearer":
        return None
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', details))
    realm = urls.parse_url(challenge.get("realm", ""))
    if not realm or realm.scheme not in ("https", response.url.scheme):
        return None
    wanted = {name: challenge[name] for name in ("service", "scope") if name in challenge}
    return realm.copy_merge_params(wanted)


async def _granted_token(reply: httpx.Response) -> str | None:
    try:
        grant = msgspec.json.decode(await reply.aread(), type=_Grant)
    except msgspec.DecodeError:
        return None
    token = grant.token or grant.access_token
    return token if _TOKEN.fullmatch(token) else None


def make_client() -> httpx.AsyncClient:
    """One client should serve a pull from resolving to its last file: it holds the secrets."""
    return internet_client(auth=Keyring())
