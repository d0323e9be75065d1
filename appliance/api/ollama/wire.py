"""What Ollama's routes have in common: naming a model, times, and lines of JSON."""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from appliance.api.encoding import Json
from appliance.core.errors import InvalidRequestError

NDJSON = "application/x-ndjson"


class ModelBody(Struct, kw_only=True):
    model: str = ""
    # Its older spelling, which Continue and Ollama's own command line still send.
    name: str = ""

    @property
    def wanted(self) -> str:
        if wanted := self.model.strip() or self.name.strip():
            return wanted
        raise InvalidRequestError("`model` is required. /api/tags lists them.", param="model")


def line(payload: Json) -> bytes:
    return msgspec.json.encode(payload) + b"\n"


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
