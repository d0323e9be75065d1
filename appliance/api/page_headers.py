"""What browsers are told about everything under /admin."""

from typing import Any, cast

from litestar.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "connect")),
    "img-src 'self' data:",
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


def with_page_headers(app: ASGIApp) -> ASGIApp:
    """A route's own value for one of them stands."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            # By now the router has tidied the path, so //admin is covered too.
            path = cast(dict[str, Any], scope)["path"]
            if message["type"] == "http.response.start" and path.startswith("/admin"):
                own = list(message["headers"])
                named = {name.lower() for name, _ in own}
                message["headers"] = own + [h for h in _HEADERS.items() if h[0] not in named]
            await send(message)

        await app(scope, receive, send_with_headers)

    return guarded
