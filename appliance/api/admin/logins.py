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
from appliance.api.http_request import LOGIN_COOKIE, HttpRequest
from appliance.core.errors import InvalidRequestError, NotFoundError, TooLargeError
from appliance.store.tables import LoginRow

_LARGEST_BODY = 32_000


class Credentials(Struct):
    password: str


class Link(Struct):
    link: str


class NewPassword(Struct):
    """With either the secret of a one-time link, or the current password."""

    password: str
    link: str | None = None
    current: str | None = None


def cookie(http: HttpRequest, name: str, value: str, seconds: int, path: str = "/") -> Cookie:
    # With Strict, a browser that comes back from an OIDC provider would leave it behind.
    return Cookie(
        key=name,
        value=value,
        path=path,
        max_age=seconds,
        httponly=True,
        samesite="lax",
        secure=http.client_info.is_encrypted,
    )


async def _decode_small(http: HttpRequest, shape: type[Shape]) -> Shape:
    """Strangers reach these routes, and must not have megabytes kept in memory."""
    body = b""
    async for chunk in http.timely_chunks():
        body += chunk
        if len(body) > _LARGEST_BODY:
            raise TooLargeError("The body is far too large for a password. Send that alone.")
    return convert(parse_json(body, http.services.config.current.max_json_depth), shape)


def _state(http: HttpRequest, token: str) -> LoginState:
    return LoginState(
        logged_in=bool(token),
        has_password=http.services.access.password.is_set,
        oidc=http.services.config.current.offers_oidc,
        csrf_token=token,
    )


async def _logged_in(http: HttpRequest) -> Response[LoginState]:
    secret = await http.services.access.logins.begin(http.client_info)
    cookies = [cookie(http, LOGIN_COOKIE, secret, LOGIN_SECONDS)]
    return Response(_state(http, csrf_token(secret)), cookies=cookies)


def _view(http: HttpRequest, login: LoginRow) -> LoginView:
    added = http.services.access.clock.on_the_wall(login.added)
    shown = {"added": added, "expires": added + login.expires - login.added}
    return convert(login.model_dump() | shown | {"current": login is http.caller.login}, LoginView)


def _address_for_a_browser(http: HttpRequest) -> str:
    """The command line calls over loopback, but the owner's browser is on another machine."""
    listening, port = http.services.listening
    asked = parse_address(hostname(http.client_info.host))
    if asked and asked.is_loopback and listening in ("0.0.0.0", "::") and (lan := lan_address()):
        return f"http://{lan}:{port}"
    return http.client_info.origin


@get("/login", guards=[guards.visitors])
async def show_login(request: HttpRequest) -> LoginState:
    """Say whether this browser is logged in, and how it could."""
    return _state(request, request.caller.csrf_token)


@post("/login", status_code=200, guards=[guards.visitors], body=Credentials)
async def log_in(request: HttpRequest) -> Response[LoginState]:
    """Log in with the password."""
    body = await _decode_small(request, Credentials)
    await request.services.access.password.check(body.password, request.client_info.ip)
    return await _logged_in(request)


@delete("/login", guards=[guards.owner])
async def log_out(request: HttpRequest) -> Response[None]:
    """End this browser's login."""
    if login := request.caller.login:
        await request.services.access.logins.end([login.id])
        request.services.access.confirm_saved()
    return Response(None, cookies=[cookie(request, LOGIN_COOKIE, "", 0)])


@post("/password", status_code=200, guards=[guards.visitors], body=NewPassword)
async def set_password(request: HttpRequest) -> Response[LoginState]:
    """Set the password, end every login, and log this browser in."""
    body = await _decode_small(request, NewPassword)
    password, client = request.services.access.password, request.client_info.ip
    if body.link is not None:
        await password.set_by_link(body.link, body.password, client)
    elif body.current is not None:
        await password.change(body.current, body.password, client)
    else:
        raise InvalidRequestError(
            "Send `current` too, or `link` with what `rockling admin-link` prints.", param="link"
        )
    request.services.access.confirm_saved()
    return await _logged_in(request)


@post("/link", status_code=200, guards=[guards.owner])
async def make_link(request: HttpRequest) -> LinkView:
    """Make the one-time link that sets the password."""
    secret, expires = await request.services.access.password.new_link()
    return LinkView(f"{_address_for_a_browser(request)}/admin/setup#{secret}", expires)


@post("/link/check", status_code=204, guards=[guards.visitors], body=Link, changes_nothing=True)
async def check_link(request: HttpRequest) -> None:
    """Refuse the secret of a one-time link that would not work, without using it up."""
    request.services.access.password.check_link((await _decode_small(request, Link)).link)


@get("/logins", guards=[guards.owner])
async def list_logins(request: HttpRequest) -> list[LoginView]:
    """List the browsers that are logged in."""
    return [_view(request, login) for login in request.services.access.logins.listed()]


@delete("/logins/{login_id:str}", guards=[guards.owner])
async def end_login(request: HttpRequest, login_id: str) -> None:
    """Log a browser out."""
    logins, wanted = request.services.access.logins, login_id.strip().lower()
    if all(login.id != wanted for login in logins.listed()):
        raise NotFoundError(f"There is no login {login_id[:64]!r}; it may have ended already.")
    await logins.end([wanted])
    request.services.access.confirm_saved()
