"""Every failure leaves as a named error, and no traceback leaves at all."""

import logging
import traceback

from litestar.exceptions import HTTPException

from appliance.api.http_request import HttpRequest
from appliance.core.errors import (
    InvalidRequestError,
    NotFoundError,
    RocklingError,
    WrongMethodError,
)

log = logging.getLogger(__name__)

_OLLAMA_BUILDS = ("/api/create", "/api/blobs", "/api/push")


def named(http: HttpRequest, error: Exception) -> RocklingError:
    """`error` as the caller may hear it. The request's stats note it as the outcome."""
    route = f"{http.method} {http.scope['path'][:100]}"
    if isinstance(error, RocklingError):
        result = error
    elif isinstance(error, HTTPException) and http.scope["path"].startswith(_OLLAMA_BUILDS):
        result = NotFoundError("Rockling does not build or push models. Use `rockling import`.")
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
    return result
