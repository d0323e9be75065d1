"""Anthropic's error shape."""

from appliance.core.errors import RocklingError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def error_body(error: RocklingError) -> dict[str, object]:
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    details = {"type": _TYPES.get(error.status, usual), "message": error.message}
    return {"type": "error", "error": details}
