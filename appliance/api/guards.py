"""The access rules. Every route has exactly one."""

from typing import Any, cast
from urllib.parse import quote

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.response import Redirect

from appliance.api.http_request import HttpRequest
from appliance.core.errors import ForbiddenError, UnauthorizedError
from appliance.settings.model import Priority

_AnyConnection = ASGIConnection[Any, Any, Any, Any]

LOGIN_PAGE = "/admin/login"


class LoginNeededError(Exception):
    """Answered by `send_to_login`."""


async def anyone(_connection: _AnyConnection, _handler: BaseRouteHandler) -> None:
    """Said out loud, so that a route without a rule is always a mistake."""


async def visitors(connection: _AnyConnection, _handler: BaseRouteHandler) -> None:
    """The way to a login."""
    http = _identified(connection)
    if not http.caller.is_owner:
        http.client_info.check_visitor()


async def apps(connection: _AnyConnection, _handler: BaseRouteHandler) -> None:
    http = _identified(connection)
    if not (http.caller.key or http.caller.is_owner):
        http.client_info.check_household()


async def pages(connection: _AnyConnection, _handler: BaseRouteHandler) -> None:
    """The owner's browser. Any other is sent to log in."""
    http = _identified(connection)
    if not http.caller.is_owner:
        raise LoginNeededError


async def owner(connection: _AnyConnection, _handler: BaseRouteHandler) -> None:
    http = _identified(connection)
    if http.caller.is_owner:
        return
    if http.caller.key:
        raise ForbiddenError(
            "An app's key cannot manage Rockling. For one that can: "
            "rockling key create NAME --owner"
        )
    if http.caller.may_be_forged:
        raise ForbiddenError(
            "A login counts only from the panel's own pages, which send X-CSRF-Token. Reload the "
            "page. A reverse proxy has to pass the Host header on unchanged."
        )
    raise UnauthorizedError(
        "This is for the owner. Log in at /admin, or send `Authorization: Bearer` with an owner's "
        "key or the text of admin.token, from the daemon's ROCKLING_HOME."
    )


def send_to_login(request: Request[Any, Any, Any], _error: Exception) -> Redirect:
    return Redirect(f"{LOGIN_PAGE}?next={quote(request.scope['path'][:200])}", status_code=303)


def _identified(http: _AnyConnection) -> HttpRequest:
    assert isinstance(http, HttpRequest)
    http.stats.address = http.client_info.address
    if key := http.caller.key:
        http.stats.key, http.stats.priority = key.name, cast(Priority, key.priority)
    return http
