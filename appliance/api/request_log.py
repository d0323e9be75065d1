"""An id and one log line for each request. Reads that succeed are too many to log."""

import logging
import secrets
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import quote

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from appliance.api.http_request import RECORD
from appliance.serving.tracker import Record

log = logging.getLogger(__name__)


def with_request_log(app: ASGIApp, on_end: Callable[[Record], None]) -> ASGIApp:
    async def logged(scope: Scope, receive: Receive, send: Send) -> None:
        facts = cast(dict[str, Any], scope)
        record = facts[RECORD] = _new_record(facts)
        method, status = facts["method"], 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_headers(record)]
            await send(message)

        try:
            await app(scope, receive, send_with_id)
        finally:
            on_end(record)
            if status >= 400 or not _is_read(facts):
                log.info("%s %s %d %s", method, record.route, status, _summary(record))

    return logged


def _is_read(facts: dict[str, Any]) -> bool:
    handler = facts.get("route_handler")
    marked = handler is not None and "changes_nothing" in handler.opt
    return marked or facts["method"] in ("GET", "HEAD", "OPTIONS")


def _new_record(facts: dict[str, Any]) -> Record:
    agent = next((value for name, value in facts["headers"] if name == b"user-agent"), b"")
    return Record(
        secrets.token_hex(12),
        route=quote(facts["path"][:200], "/:+"),
        address=facts["client"][0] if facts["client"] else "",
        user_agent=agent[:64].decode("latin-1"),
    )


def _headers(record: Record) -> list[tuple[bytes, bytes]]:
    notices = {f"x-rockling-{name}": quote(text, " ,=") for name, text in record.notices.items()}
    return [(k.encode(), v.encode()) for k, v in ({"x-request-id": record.id} | notices).items()]


def _summary(record: Record) -> str:
    usage, fields = (
        record.usage,
        {"id": record.id, "model": record.model, "outcome": record.outcome},
    )
    if usage.prompt_tokens:
        fields["tokens"] = f"{usage.prompt_tokens}+{usage.completion_tokens}"
        fields["cached"] = str(usage.cached_tokens)
    fields |= {name: quote(text, ",") for name, text in record.notices.items()}
    times = {"wait": record.started, "first_token": record.first_token, "total": record.age}
    fields |= {name: f"{seconds * 1000:.0f}ms" for name, seconds in times.items() if seconds}
    return " ".join(f"{name}={value}" for name, value in fields.items() if value)
