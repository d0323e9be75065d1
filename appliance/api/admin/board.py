"""The machine: its readings, their history, and its health."""

import asyncio
import time

import msgspec
from litestar import get

from appliance import __version__
from appliance.api.admin.status_view import RequestCounts, StatusView
from appliance.api.http_request import HttpRequest
from appliance.board.findings import Finding
from appliance.board.history import Sample
from appliance.core.errors import InvalidRequestError
from appliance.status.doctor import examine


@get("/status")
async def show_status(request: HttpRequest) -> StatusView:
    """Read the board's sensors."""
    readings = await asyncio.to_thread(request.services.sensors.read)
    return StatusView(
        **msgspec.structs.asdict(readings),
        version=__version__,
        requests=RequestCounts(*request.services.activity.running_and_waiting()),
    )


@get("/history")
async def show_history(request: HttpRequest, span: str = "hour") -> list[Sample]:
    """List the readings of the last hour or day."""
    match span.strip().lower():
        case "hour" | "":
            return request.services.history.last("hour", time.time())
        case "day":
            return request.services.history.last("day", time.time())
    raise InvalidRequestError("`span` is either hour or day.", param="span")


@get("/doctor")
async def list_findings(request: HttpRequest) -> list[Finding]:
    """Run the health checks."""
    return await asyncio.to_thread(examine, request.services.home, request.services.config.current)


ROUTES = [show_status, show_history, list_findings]
