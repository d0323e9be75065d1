"""Ollama's error shape."""

from appliance.errors import RocklingError


def error_body(error: RocklingError) -> dict[str, object]:
    return {"error": error.message}
