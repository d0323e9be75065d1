"""Signing in through an OpenID Connect provider, by the code flow with PKCE.

A sign-in keeps nothing here. Its state, nonce and verifier all derive from one secret that the
browser holds in a cookie, so strangers who start thousands crowd nobody out.
"""

import asyncio
import functools
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, TypeVar
from urllib.parse import quote_plus, urlencode

import httpx
import msgspec
from msgspec import Struct

from appliance.access.id_token import IdToken, invalid_token, verified_claims
from appliance.access.secret import digest, same
from appliance.core.errors import ForbiddenError, SourceError
from appliance.models.sources.client import trusted_authorities
from appliance.settings.appliance import Config

Shape = TypeVar("Shape")

_DISCOVERY = "/.well-known/openid-configuration"
_PATIENCE_SECONDS = 15

_authorities = functools.cache(trusted_authorities)


class _Provider(Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] = []


class _Grant(Struct):
    id_token: str
    access_token: str


class _Person(Struct):
    sub: str
    preferred_username: str | None = None
    email: str | None = None
    email_verified: Any = False
    groups: list[str] | str | None = None


class SignIn:
    def __init__(self, config: Config, secret: str, callback: str) -> None:
        self._config = config
        self._client_id = config.oidc_client_id.strip()
        self._callback = callback
        self._state, self._nonce, self._verifier = (
            digest(f"{purpose} {secret}") if secret else ""
            for purpose in ("state", "nonce", "verifier")
        )

    async def start(self) -> str:
        """Where to send the browser."""
        provider = await self._discover()
        groups = ["groups"] if "groups" in provider.scopes_supported else []
        challenge = urlsafe_b64encode(sha256(self._verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": self._callback,
            "scope": " ".join(["openid", "profile", "email", *groups]),
            "state": self._state,
            "nonce": self._nonce,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        endpoint = provider.authorization_endpoint
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    async def finish(self, answer: Mapping[str, str]) -> str:
        """The user's name, if `answer` brings back one who may manage Rockling."""
        if not same(answer.get("state", ""), self._state):
            raise ForbiddenError(
                "This sign-in did not start in this browser, or took too long. Try again."
            )
        if not answer.get("code"):
            reason = answer.get("error", "no reason given")[:80]
            raise ForbiddenError(f"The provider refused the sign-in ({reason}). Try again.")
        provider = await self._discover()
        grant = await self._redeem(provider, answer["code"])
        person = await self._verify(provider, grant)
        name = person.preferred_username or person.email
        if not self._admits(person) and provider.userinfo_endpoint:
            # Some providers keep all but the subject out of the token.
            bearer = {"Authorization": f"Bearer {grant.access_token}"}
            fuller = await _ask(provider.userinfo_endpoint, _Person, headers=bearer)
            person = fuller if fuller.sub == person.sub else person
        name = (name or person.preferred_username or person.email or person.sub)[:100]
        if not self._admits(person):
            raise ForbiddenError(
                f"{name} may not manage Rockling. That takes a `groups` claim with the setting "
                "oidc_group, or a place in oidc_users."
            )
        return name

    async def _discover(self) -> _Provider:
        typed = self._config.oidc_issuer.strip().removesuffix(_DISCOVERY)
        issuer = (typed if "://" in typed else f"https://{typed}").rstrip("/")
        provider = await _ask(issuer + _DISCOVERY, _Provider)
        if provider.issuer.rstrip("/").lower() != issuer.lower():
            raise SourceError(
                f"The provider calls itself {provider.issuer[:200]!r}. If that is right, put it "
                "into the setting oidc_issuer."
            )
        return provider

    async def _redeem(self, provider: _Provider, code: str) -> _Grant:
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._callback,
            "client_id": self._client_id,
            "code_verifier": self._verifier,
        }
        secret = self._config.oidc_client_secret.strip()
        auth = (quote_plus(self._client_id), quote_plus(secret)) if secret else None
        return await _ask(provider.token_endpoint, _Grant, "POST", data=form, auth=auth)

    async def _verify(self, provider: _Provider, grant: _Grant) -> _Person:
        token = IdToken(
            text=grant.id_token,
            keys=await _ask(provider.jwks_uri, dict[str, Any]),
            issuer=provider.issuer,
            client_id=self._client_id,
            nonce=self._nonce,
            access_token=grant.access_token,
        )
        try:
            return msgspec.convert(await verified_claims(token), _Person)
        except msgspec.ValidationError as error:
            raise invalid_token(str(error)) from None

    def _admits(self, person: _Person) -> bool:
        groups = [person.groups] if isinstance(person.groups, str) else person.groups or []
        group = _group_name(self._config.oidc_group)
        # Many providers let a user claim any address, as an e-mail or as a user name.
        names = [name for name in (person.sub, person.preferred_username or "") if "@" not in name]
        if person.email_verified is True and "@" in (person.email or ""):
            names.append(person.email or "")
        listed = {_folded(user) for user in self._config.oidc_users if user}
        is_member = bool(group) and group in map(_group_name, groups)
        return is_member or not listed.isdisjoint(map(_folded, names))


def _group_name(group: str) -> str:
    """Keycloak puts a slash first."""
    return _folded(group.strip().removeprefix("/"))


def _folded(name: str) -> str:
    """Lower case, except for look-alikes such as the Kelvin sign, whose lower case is k."""
    return "".join(each.lower() if each.lower().upper() == each else each for each in name)


async def _ask(url: str, shape: type[Shape], method: str = "GET", **details: Any) -> Shape:
    try:
        authorities = await asyncio.to_thread(_authorities)
        async with httpx.AsyncClient(verify=authorities, timeout=_PATIENCE_SECONDS) as client:
            response = await client.request(method, url, **details)
        if response.is_success:
            return msgspec.json.decode(response.content, type=shape)
        problem = f"it answers {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, OverflowError, ValueError) as error:
        problem = str(error)[:120] or type(error).__name__
    settings = "oidc_client_id and oidc_client_secret" if shape is _Grant else "oidc_issuer"
    raise SourceError(f"Cannot use the provider at {url[:200]} ({problem}). Check {settings}.")
