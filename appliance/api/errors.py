"""Every failure leaves as a named error in the caller's dialect, and no traceback leaves at all."""

import logging
import traceback
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException

from appliance.api.encoding import Json
from appliance.api.http_request import HttpRequest
from appliance.api.panel.wording import reword
from appliance.core.errors import (
    InvalidRequestError,
    NotFoundError,
    RocklingError,
    WrongMethodError,
)

log = logging.getLogger(__name__)

_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _OPENAI_TYPES | {404: "not_found_error", 413: "request_too_large"}


def openai_error(error: RocklingError) -> Json:
    """The owner's routes share this shape."""
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _OPENAI_TYPES.get(error.status, usual)
    return {
        "error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    }


def anthropic_error(error: RocklingError) -> Json:
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    details = {"type": _ANTHROPIC_TYPES.get(error.status, usual), "message": error.message}
    return {"type": "error", "error": details}


def ollama_error(error: RocklingError) -> Json:
    return {"error": error.message}


def public_error(http: HttpRequest, error: Exception) -> RocklingError:
    """`error` as the caller may hear it. The request's stats note it as the outcome."""
    route = f"{http.method} {http.scope['path'][:100]}"
    if isinstance(error, RocklingError):
        result = error
    elif isinstance(error, HTTPException) and http.scope["path"] == "/api/push":
        result = NotFoundError("Rockling does not push models. `rockling show` names their files.")
    elif isinstance(error, HTTPException) and error.status_code == 404:
        result = NotFoundError(
            f"There is no route {route}. An OpenAI base URL ends in /v1; "
            "an Ollama or Anthropic one has no path."
        )
    elif isinstance(error, HTTPException) and error.status_code == 405:
        other = "POST" if http.method == "GET" else "another method"
        result = WrongMethodError(f"There is no {route}. Try {other}.")
    elif isinstance(error, HTTPException) and error.status_code < 500:
        result = InvalidRequestError(f"{route}: {error.detail}.")
    else:
        # Without the exception's own text, which could quote a prompt.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("Request %s met a bug: %s\n%s", http.stats.id, type(error).__name__, frames)
        result = RocklingError(f"Rockling met a bug. Please report its log for {http.stats.id}.")
    http.stats.outcome = result.code
    return _for_the_panel(result) if wants_panel_wording(http) else result


def wants_panel_wording(http: HttpRequest) -> bool:
    return http.headers.get("x-rockling-wording") == "panel"


def _for_the_panel(error: RocklingError) -> RocklingError:
    """A new one, since the requests that waited for one model share its error."""
    worded = RocklingError(reword(error.message), param=error.param, retry_after=error.retry_after)
    worded.status, worded.code = error.status, error.code
    return worded


def error_body(path: str, error: RocklingError) -> Json:
    path = path.removeprefix("/v1")  # Owners add it to every kind of base URL.
    if path.startswith("/api/"):
        return ollama_error(error)
    if path.startswith(("/messages", "/v1/messages")):
        return anthropic_error(error)
    return openai_error(error)


def _is_an_apps(http: HttpRequest, error: RocklingError) -> bool:
    """Not the panel's, nor a browser's look for an icon."""
    is_stray = (http.stats.app, http.method, error.code) == ("Browser", "GET", NotFoundError.code)
    return not (is_stray or http.scope["path"].startswith("/admin"))


def respond_to_failure(request: Request[Any, Any, Any], cause: Exception) -> Response[object]:
    http = HttpRequest(request.scope)
    error = public_error(http, cause)
    if http.stats.ended is None and _is_an_apps(http, error):
        http.services.activity.add_turned_away(http.stats, error)
    headers = {}
    if error.retry_after:
        headers["Retry-After"] = str(error.retry_after)
    elif error.status in (409, 502, 507):  # OpenAI's clients would try these twice more.
        headers["x-should-retry"] = "false"
    if error.status == 408:
        headers["Connection"] = "close"
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(
        error_body(request.scope["path"], error), status_code=error.status, headers=headers
    )
