"""A browser's way to an OpenID Connect provider and back."""

import asyncio
import importlib
import logging
from typing import TYPE_CHECKING
from urllib.parse import quote

from litestar import get
from litestar.response import Redirect

from appliance.access.logins import LOGIN_SECONDS
from appliance.access.secret import new_secret
from appliance.api import guards
from appliance.api.admin.logins import cookie
from appliance.api.http_request import LOGIN_COOKIE, HttpRequest
from appliance.core.errors import ForbiddenError, RocklingError

if TYPE_CHECKING:
    from appliance.access.oidc import SignIn

log = logging.getLogger(__name__)

_CALLBACK = "/admin/api/oidc/callback"
_ATTEMPT_COOKIE, _ATTEMPT_SECONDS = "rockling_sign_in", 600
# Why the last sign-in failed. In the address, anyone's link could put words on the page.
REFUSAL_COOKIE, _REFUSAL_SECONDS = "rockling_refusal", 10


async def _sign_in(http: HttpRequest, secret: str) -> "SignIn":
    config = http.services.config.current
    if not config.offers_oidc:
        raise ForbiddenError(
            "Single sign-on is off. It needs the settings oidc_issuer, oidc_client_id, and "
            "oidc_group or oidc_users."
        )
    # Most homes never use it, and keep the memory that authlib and cryptography take.
    await asyncio.to_thread(importlib.import_module, "appliance.access.oidc")
    from appliance.access.oidc import SignIn

    return SignIn(config, secret, http.client_info.origin + _CALLBACK)


def _back_to_login(http: HttpRequest, error: RocklingError) -> Redirect:
    log.warning("A sign-in from %s failed: %r", http.client_info.address, error.message)
    reason = quote(error.message, safe="")[:3000]
    note = cookie(http, REFUSAL_COOKIE, reason, _REFUSAL_SECONDS, guards.LOGIN_PAGE)
    return Redirect(guards.LOGIN_PAGE, status_code=303, cookies=[note])


@get("/oidc/start", status_code=303, guards=[guards.visitors])
async def start_sign_in(request: HttpRequest) -> Redirect:
    """Send the browser to the OpenID Connect provider."""
    secret = new_secret()
    try:
        sign_in = await _sign_in(request, secret)
        address = await sign_in.start()
    except RocklingError as error:
        return _back_to_login(request, error)
    attempt = cookie(request, _ATTEMPT_COOKIE, secret, _ATTEMPT_SECONDS, _CALLBACK)
    return Redirect(address, status_code=303, cookies=[attempt])


@get("/oidc/callback", status_code=303, guards=[guards.visitors])
async def finish_sign_in(request: HttpRequest) -> Redirect:
    """Log in the browser that the provider sends back."""
    try:
        sign_in = await _sign_in(request, request.cookies.get(_ATTEMPT_COOKIE, ""))
        if address := await sign_in.second_start(request.query_params):
            return Redirect(address, status_code=303)
        user = await sign_in.finish(request.query_params)
        secret = await request.services.access.logins.begin(request.client_info, user)
    except RocklingError as error:
        return _back_to_login(request, error)
    cookies = [
        cookie(request, LOGIN_COOKIE, secret, LOGIN_SECONDS),
        cookie(request, _ATTEMPT_COOKIE, "", 0, _CALLBACK),
    ]
    return Redirect("/admin", status_code=303, cookies=cookies)
