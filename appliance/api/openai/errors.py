"""OpenAI's error shape, which the owner's routes share."""

from appliance.core.errors import RocklingError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: RocklingError) -> dict[str, object]:
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _TYPES.get(error.status, usual)
    return {
        "error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    }
