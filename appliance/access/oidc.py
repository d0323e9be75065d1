"""Signing in through an OpenID Connect provider, by the code flow with PKCE.

A sign-in keeps nothing here. Its state, nonce and verifier all derive from one secret that the
browser holds in a cookie, so strangers who start thousands crowd nobody out.
"""

import asyncio
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.oauth2.client import DEFAULT_HEADERS, OAuth2Client
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError, SecurityWarning
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from msgspec import Struct

from appliance.access.secret import digest, same
from appliance.core.errors import ForbiddenError, SourceError
from appliance.core.http_client import internet_client
from appliance.settings.appliance import Config

Shape = TypeVar("Shape")

_DISCOVERY = "/.well-known/openid-configuration"
_TIMEOUT_SECONDS = 15
# Never `none`, nor one whose key the client shares.
_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519"),
]
_CLOCK_SKEW_SECONDS = 120

# Only the name is outdated, and Pocket ID signs under it.
warnings.filterwarnings("ignore", "EdDSA is deprecated", SecurityWarning)


class _Provider(Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] = []

    def __post_init__(self) -> None:
        urlsplit(self.authorization_endpoint)  # No request would show that it is malformed.


class _TokenResponse(Struct):
    id_token: str
    access_token: str


class _UserInfo(Struct):
    sub: str
    preferred_username: str | None = None
    email: str | None = None
    email_verified: Any = False
    groups: list[str] | str | None = None


class _Complaint(Struct):
    error: str = ""
    error_description: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.error[:80], (self.error_description or "")[:400])))


class _ClientRefusedError(SourceError):
    """The provider did not get as far as the code, which can be shown again."""


class SignIn:
    def __init__(self, config: Config, secret: str, callback: str) -> None:
        self._config = config
        # It only prepares the requests: authlib's own transport is another HTTP library.
        self._client: OAuth2Client[Any, Any] = OAuth2Client(
            session=None,
            client_id=config.oidc_client_id.strip(),
            client_secret=config.oidc_client_secret.strip(),
            redirect_uri=callback,
            code_challenge_method="S256",
        )
        self._state, self._second_state, self._nonce, self._verifier = (
            digest(f"{purpose} {secret}") if secret else ""
            for purpose in ("state", "second state", "nonce", "verifier")
        )

    async def start(self) -> str:
        """Where to send the browser."""
        provider = await self._discover()
        asks_for_groups = self._config.oidc_group and "groups" in provider.scopes_supported
        return self._address(provider, self._state, ["groups"] if asks_for_groups else [])

    async def second_start(self, answer: Mapping[str, str]) -> str | None:
        """Where to send it once more, if `answer` refuses the scopes.

        Keycloak lists all scopes of the realm, but refuses one that the client has not been given.
        The groups may come without it, from a mapper.
        """
        if answer.get("error") != "invalid_scope" or not same(answer.get("state", ""), self._state):
            return None
        return self._address(await self._discover(), self._second_state, [])

    async def finish(self, answer: Mapping[str, str]) -> str:
        """The user's name, if `answer` brings back one who may manage Rockling."""
        if not any(same(answer.get("state", ""), it) for it in (self._state, self._second_state)):
            raise ForbiddenError(
                "This sign-in did not start in this browser, or took too long. Try again."
            )
        if not answer.get("code"):
            reason = _Complaint(answer.get("error", "no reason"), answer.get("error_description"))
            raise ForbiddenError(f"The provider refused the sign-in ({reason}). Try again.")
        provider = await self._discover()
        grant = await self._redeem(provider, answer["code"])
        keys = await _fetch(provider.jwks_uri, dict[str, Any])
        user = await asyncio.to_thread(self._verify, provider, keys, grant)
        name = user.preferred_username or user.email
        if not self._admits(user) and provider.userinfo_endpoint:
            # Some providers keep all but the subject out of the token.
            bearer = {"Authorization": f"Bearer {grant.access_token}"}
            fuller = await _fetch(provider.userinfo_endpoint, _UserInfo, headers=bearer)
            user = fuller if fuller.sub == user.sub else user
        name = (name or user.preferred_username or user.email or user.sub)[:100]
        if not self._admits(user):
            raise ForbiddenError(f"{name} may not manage Rockling. {self._remedy(user)}")
        return name

    def _address(self, provider: _Provider, state: str, more_scopes: list[str]) -> str:
        url, _ = self._client.create_authorization_url(
            provider.authorization_endpoint,
            state,
            self._verifier,
            nonce=self._nonce,
            scope=["openid", "profile", "email", *more_scopes],
        )
        return url

    async def _discover(self) -> _Provider:
        typed = self._config.oidc_issuer.strip().removesuffix(_DISCOVERY)
        issuer = (typed if "://" in typed else f"https://{typed}").rstrip("/")
        provider = await _fetch(issuer + _DISCOVERY, _Provider)
        if provider.issuer.rstrip("/").lower() != issuer.lower():
            raise SourceError(
                f"The provider calls itself {provider.issuer[:200]!r}. If that is right, put it "
                "into the setting oidc_issuer."
            )
        return provider

    async def _redeem(self, provider: _Provider, code: str) -> _TokenResponse:
        """A client may be held to either way of showing its secret, and discovery does not tell."""
        if not self._client.client_secret:
            return await self._redeem_by("none", provider, code)
        try:
            return await self._redeem_by("client_secret_basic", provider, code)
        except _ClientRefusedError as first:
            try:
                return await self._redeem_by("client_secret_post", provider, code)
            except _ClientRefusedError as second:
                # One of the two may only be about the way.
                messages = dict.fromkeys((first.message, second.message))
                raise SourceError(" ".join(messages)) from None

    async def _redeem_by(self, method: str, provider: _Provider, code: str) -> _TokenResponse:
        client = self._client
        # Without `client_id`, beside which Pocket ID overlooks Basic. The other methods add it.
        form = prepare_token_request(
            "authorization_code",
            code=code,
            redirect_uri=client.redirect_uri,
            code_verifier=self._verifier,
        )
        url, headers, form = client.client_auth(method).prepare(
            "POST", provider.token_endpoint, {**DEFAULT_HEADERS}, form
        )
        return await _fetch(url, _TokenResponse, "POST", headers=headers, content=form)

    def _verify(self, provider: _Provider, keys: Any, grant: _TokenResponse) -> _UserInfo:
        client_id = self._config.oidc_client_id.strip()
        registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        try:
            token = jwt.decode(grant.id_token, KeySet.import_key_set(keys), registry=registry)
            CodeIDToken(
                token.claims,
                token.header,
                {"iss": {"values": [provider.issuer]}, "aud": {"values": [client_id]}},
                {"nonce": self._nonce, "client_id": client_id, "access_token": grant.access_token},
            ).validate(leeway=_CLOCK_SKEW_SECONDS)
            return msgspec.convert(token.claims, _UserInfo)
        except (JoseError, AuthlibBaseError, ValueError, LookupError, TypeError) as error:
            raise ForbiddenError(
                f"The provider's ID token is not valid ({str(error)[:120]}). Check the setting "
                "oidc_client_id, the board's clock, and that the provider has a signing key."
            ) from None

    def _admits(self, user: _UserInfo) -> bool:
        groups = [user.groups] if isinstance(user.groups, str) else user.groups or []
        group = _group_name(self._config.oidc_group)
        # Many providers let a user claim any address, as an e-mail or as a user name.
        names = [name for name in (user.sub, user.preferred_username or "") if "@" not in name]
        if user.email_verified is True and "@" in (user.email or ""):
            names.append(user.email or "")
        listed = {_folded(entry) for entry in self._config.oidc_users if entry}
        is_member = bool(group) and group in map(_group_name, groups)
        return is_member or not listed.isdisjoint(map(_folded, names))

    def _remedy(self, user: _UserInfo) -> str:
        if self._admits(msgspec.structs.replace(user, email_verified=True)):
            name = user.preferred_username or "@"
            return (
                "The address is in oidc_users, but the provider does not send it as verified "
                "(`email_verified`). Have it verified there, or list "
                f"{(user.sub if '@' in name else name)[:100]} instead."
            )
        return "That takes a `groups` claim with the setting oidc_group, or a place in oidc_users."


def _group_name(group: str) -> str:
    """Keycloak puts a slash first."""
    return _folded(group.strip().removeprefix("/"))


def _folded(name: str) -> str:
    """Lower case, except for look-alikes such as the Kelvin sign, whose lower case is k."""
    return "".join(each.lower() if each.lower().upper() == each else each for each in name)


async def _fetch(url: str, shape: type[Shape], method: str = "GET", **details: Any) -> Shape:
    kind: type[SourceError] = SourceError
    try:
        async with await asyncio.to_thread(internet_client, timeout=_TIMEOUT_SECONDS) as client:
            response = await client.request(method, url, **details)
        if response.is_success:
            return msgspec.json.decode(response.content, type=shape)
        complaint = _Complaint()
        with suppress(ValueError):
            complaint = msgspec.json.decode(response.content, type=_Complaint)
        problem = f"it answers {response.status_code} {complaint}".rstrip()
        if response.status_code in (400, 401) and complaint.error != "invalid_grant":
            kind = _ClientRefusedError
    except (httpx.HTTPError, httpx.InvalidURL, OSError, OverflowError, ValueError) as error:
        problem = str(error)[:120] or type(error).__name__
    settings = "oidc_client_id and oidc_client_secret" if shape is _TokenResponse else "oidc_issuer"
    raise kind(f"Cannot use the provider at {url[:200]} ({problem}). Check {settings}.")
