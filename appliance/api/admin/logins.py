"""Logging in and out, and the password. Each route here names its own access rule."""

from litestar import Response, delete, get, post
from litestar.datastructures import Cookie
from msgspec import Struct

from appliance.access.addresses import lan_address, parse_address
from appliance.access.logins import LOGIN_SECONDS, csrf_token
from appliance.access.network import hostname
from appliance.api import guards
from appliance.api.admin.access_views import LinkView, LoginState, LoginView
from appliance.api.bodies import Shape, convert, parse_json
from appliance.api.http_request import LOGIN_COOKIE, Call
from appliance.core.errors import InvalidRequestError, NotFoundError, TooLargeError
from appliance.store.tables import LoginRow

_LARGEST_BODY = 32_000


class Credentials(Struct):
    password: str


class NewPassword(Struct):
    """With either the secret of a one-time link, or the current password."""

    password: str
    link: str | None = None
    current: str | None = None


def cookie(call: Call, name: str, value: str, seconds: int, path: str = "/") -> Cookie:
    # With Strict, a browser that comes back from an OIDC provider would leave it behind.
    return Cookie(
        key=name,
        value=value,
        path=path,
        max_age=seconds,
        httponly=True,
        samesite="lax",
        secure=call.arrival.is_encrypted,
    )


async def _decode_small(call: Call, shape: type[Shape]) -> Shape:
    """Strangers reach these routes, and must not have megabytes kept in memory."""
    body = b""
    async for chunk in call.timely_chunks():
        body += chunk
        if len(body) > _LARGEST_BODY:
            raise TooLargeError("The body is far too large for a password. Send that alone.")
    return convert(parse_json(body, call.parts.config.current.max_json_depth), shape)


def _state(call: Call, token: str) -> LoginState:
    return LoginState(
        logged_in=bool(token),
        has_password=call.parts.access.password.is_set,
        oidc=call.parts.config.current.offers_oidc,
        csrf_token=token,
    )


async def _logged_in(call: Call) -> Response[LoginState]:
    secret = await call.parts.access.logins.begin(call.arrival)
    cookies = [cookie(call, LOGIN_COOKIE, secret, LOGIN_SECONDS)]
    return Response(_state(call, csrf_token(secret)), cookies=cookies)


def _view(call: Call, login: LoginRow) -> LoginView:
    added = call.parts.access.clock.on_the_wall(login.added)
    shown = {"added": added, "expires": added + login.expires - login.added}
    return convert(login.model_dump() | shown | {"current": login is call.caller.login}, LoginView)


def _address_for_a_browser(call: Call) -> str:
    """The command line calls over loopback, but the owner's browser is on another machine."""
    listening, port = call.parts.listening
    asked = parse_address(hostname(call.arrival.host))
    if asked and asked.is_loopback and listening in ("0.0.0.0", "::") and (lan := lan_address()):
        return f"http://{lan}:{port}"
    return call.origin


@get("/login", guards=[guards.visitors])
async def show_login(request: Call) -> LoginState:
    """Say whether this browser is logged in, and how it could."""
    return _state(request, request.caller.csrf_token)


@post("/login", status_code=200, guards=[guards.visitors], body=Credentials)
async def log_in(request: Call) -> Response[LoginState]:
    """Log in with the password."""
    body = await _decode_small(request, Credentials)
    await request.parts.access.password.check(body.password, request.arrival.client)
    return await _logged_in(request)


@delete("/login", guards=[guards.owner])
async def log_out(request: Call) -> Response[None]:
    """End this browser's login."""
    if login := request.caller.login:
        await request.parts.access.logins.end([login.id])
        request.parts.access.confirm_saved()
    return Response(None, cookies=[cookie(request, LOGIN_COOKIE, "", 0)])


@post("/password", status_code=200, guards=[guards.visitors], body=NewPassword)
async def set_password(request: Call) -> Response[LoginState]:
    """Set the password, end every login, and log this browser in."""
    body = await _decode_small(request, NewPassword)
    password, client = request.parts.access.password, request.arrival.client
    if body.link is not None:
        await password.set_by_link(body.link, body.password, client)
    elif body.current is not None:
        await password.change(body.current, body.password, client)
    else:
        raise InvalidRequestError(
            "Send `current` too, or `link` with what `rockling admin-link` prints.", param="link"
        )
    request.parts.access.confirm_saved()
    return await _logged_in(request)


@post("/link", status_code=200, guards=[guards.owner])
async def make_link(request: Call) -> LinkView:
    """Make the one-time link that sets the password."""
    secret, expires = await request.parts.access.password.new_link()
    return LinkView(f"{_address_for_a_browser(request)}/admin/setup#{secret}", expires)


@get("/logins", guards=[guards.owner])
async def list_logins(request: Call) -> list[LoginView]:
    """List the browsers that are logged in."""
    return [_view(request, login) for login in request.parts.access.logins.listed()]


@delete("/logins/{login_id:str}", guards=[guards.owner])
async def end_login(request: Call, login_id: str) -> None:
    """Log a browser out."""
    logins, wanted = request.parts.access.logins, login_id.strip().lower()
    if all(login.id != wanted for login in logins.listed()):
        raise NotFoundError(f"There is no login {login_id[:64]!r}; it may have ended already.")
    await logins.end([wanted])
    request.parts.access.confirm_saved()


ROUTES = [show_login, log_in, log_out, set_password, make_link, list_logins, end_login]
