"""Ollama's error shape."""

from appliance.core.errors import RocklingError


def error_body(error: RocklingError) -> dict[str, object]:
    return {"error": error.message}
