"""An id and one log line for each request. Reads that succeed are too many to log."""

import logging
import secrets
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import quote

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from appliance.api.http_request import STATS
from appliance.serving.tracker import RequestStats

log = logging.getLogger(__name__)


def with_request_log(app: ASGIApp, on_end: Callable[[RequestStats], None]) -> ASGIApp:
    async def logged(scope: Scope, receive: Receive, send: Send) -> None:
        http_scope = cast(dict[str, Any], scope)
        stats = http_scope[STATS] = _new_stats(http_scope)
        method, status = http_scope["method"], 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_headers(stats)]
            await send(message)

        try:
            await app(scope, receive, send_with_id)
        finally:
            on_end(stats)
            if status >= 400 or not _is_read(http_scope):
                log.info("%s %s %d %s", method, stats.route, status, _summary(stats))

    return logged


def _is_read(http_scope: dict[str, Any]) -> bool:
    handler = http_scope.get("route_handler")
    marked = handler is not None and "changes_nothing" in handler.opt
    return marked or http_scope["method"] in ("GET", "HEAD", "OPTIONS")


def _new_stats(http_scope: dict[str, Any]) -> RequestStats:
    agent = next((value for name, value in http_scope["headers"] if name == b"user-agent"), b"")
    return RequestStats(
        secrets.token_hex(12),
        route=quote(http_scope["path"][:200], "/:+"),
        address=http_scope["client"][0] if http_scope["client"] else "",
        user_agent=agent[:64].decode("latin-1"),
    )


def _headers(stats: RequestStats) -> list[tuple[bytes, bytes]]:
    notices = {f"x-rockling-{name}": quote(text, " ,=") for name, text in stats.notices.items()}
    return [(k.encode(), v.encode()) for k, v in ({"x-request-id": stats.id} | notices).items()]


def _summary(stats: RequestStats) -> str:
    usage = stats.usage
    fields = {"id": stats.id, "model": stats.model, "outcome": stats.outcome}
    if usage.prompt_tokens:
        fields["tokens"] = f"{usage.prompt_tokens}+{usage.completion_tokens}"
        fields["cached"] = str(usage.cached_tokens)
    fields |= {name: quote(text, ",") for name, text in stats.notices.items()}
    times = {"wait": stats.started, "first_token": stats.first_token, "total": stats.age}
    fields |= {name: f"{seconds * 1000:.0f}ms" for name, seconds in times.items() if seconds}
    return " ".join(f"{name}={value}" for name, value in fields.items() if value)
