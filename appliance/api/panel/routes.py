"""The pages, their files, and what browsers are told about everything under /admin."""

import asyncio
from pathlib import Path
from typing import Any, cast

from litestar import Response, get
from litestar.response import Redirect
from litestar.response.redirect import ASGIRedirectResponse
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from appliance.api.admin.sign_in import REFUSAL_COOKIE
from appliance.api.http_request import HttpRequest
from appliance.api.panel.assets import MEDIA_TYPES, assets
from appliance.api.panel.rendering import render
from appliance.core.errors import NotFoundError

PAGES = (
    *("overview", "welcome", "models", "model", "chat", "voice", "apps"),
    *("activity", "request", "settings"),
)
# On the way through the login, which model or request it was is lost.
_LISTS = {"/admin/model": "/admin/models", "/admin/request": "/admin/activity"}

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "connect")),
    "img-src 'self' data:",
    "media-src blob:",
    "form-action 'none'",  # A form sent before its script has loaded would put a password in a URL.
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    b"content-security-policy": "; ".join(_POLICY).encode(),
    b"x-content-type-options": b"nosniff",
    b"cross-origin-resource-policy": b"same-origin",
    # With `no-referrer`, browsers would also blank the Origin that a login is judged by.
    b"referrer-policy": b"same-origin",
    b"cache-control": b"no-store",
}


@get("/admin/static/{digest:str}/{name:str}")
async def static_file(digest: str, name: str) -> Response[bytes]:
    files = await asyncio.to_thread(assets)
    if name not in files.by_name:
        raise NotFoundError(f"The panel has no file {name[:80]!r}. Reload the page.")
    kept = {"Cache-Control": "max-age=31536000, immutable"} if digest == files.digest else {}
    return Response(files.by_name[name], media_type=MEDIA_TYPES[Path(name).suffix], headers=kept)


@get("/admin/login")
async def login_page(request: HttpRequest) -> Response[str]:
    wanted = request.query_params.get("next", "")
    wanted = _LISTS.get(wanted, wanted)
    target = wanted if wanted in (f"/admin/{page}" for page in PAGES) else "/admin"
    if request.caller.login:
        return Redirect(target, status_code=303)
    return await _page(request, "login", next=target, refusal=request.cookies.get(REFUSAL_COOKIE))


@get("/admin/setup")
async def setup_page(request: HttpRequest) -> Response[str]:
    return await _page(request, "setup")


@get(["/admin", "/admin/{page:str}"])
async def owners_page(request: HttpRequest, page: str = "overview") -> Response[str]:
    if page.lower() in PAGES:
        return await _page(request, page.lower())
    return await _page(request, "missing", status=404)


async def _page(http: HttpRequest, page: str, status: int = 200, **values: object) -> Response[str]:
    html = await render(http, f"pages/{page}", page=page, **values)
    return Response(str(html), status_code=status, media_type="text/html")


def with_browser_support(app: ASGIApp) -> ASGIApp:
    """Adds the headers under /admin, unless a route has its own value, and leads there from `/`.

    `/` is an app's route, but a browser is sent on to the panel even where apps need keys.
    """

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        http_scope = cast(dict[str, Any], scope)

        async def send_with_headers(message: Message) -> None:
            # By now the router has tidied the path, so //admin is covered too.
            if message["type"] == "http.response.start" and http_scope["path"].startswith("/admin"):
                own = list(message["headers"])
                named = {name.lower() for name, _ in own}
                message["headers"] = own + [h for h in _HEADERS.items() if h[0] not in named]
            await send(message)

        is_root = (http_scope["method"], http_scope["path"]) == ("GET", "/")
        # Not `text/html`, which Java's HTTP client asks for too.
        if is_root and b"application/xhtml+xml" in dict(http_scope["headers"]).get(b"accept", b""):
            await ASGIRedirectResponse("/admin", status_code=303)(scope, receive, send)
        else:
            await app(scope, receive, send_with_headers)

    return serve
