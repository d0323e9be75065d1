"""The routes that apps call, and the dialect in which each path is told of an error."""

from typing import Any

from litestar import Request, Response

from appliance.api import tokens
from appliance.api.anthropic import errors as anthropic_errors
from appliance.api.anthropic import routes as anthropic
from appliance.api.failures import named
from appliance.api.http_request import HttpRequest
from appliance.api.ollama import errors as ollama_errors
from appliance.api.ollama import routes as ollama
from appliance.api.openai import errors as openai_errors
from appliance.api.openai import routes as openai
from appliance.core.errors import RocklingError

ROUTES = [*openai.ROUTES, *ollama.ROUTES, *anthropic.ROUTES, *tokens.ROUTES]


def error_body(path: str, error: RocklingError) -> dict[str, object]:
    path = path.removeprefix("/v1")  # Owners add it to every kind of base URL.
    if path.startswith("/api/"):
        return ollama_errors.error_body(error)
    if path.startswith(("/messages", "/v1/messages")):
        return anthropic_errors.error_body(error)
    return openai_errors.error_body(error)


def respond_to_failure(request: Request[Any, Any, Any], cause: Exception) -> Response[object]:
    error = named(HttpRequest(request.scope), cause)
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
