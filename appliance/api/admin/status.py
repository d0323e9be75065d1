"""What the appliance is doing and has done, and stopping some of it."""

import time

from litestar import delete, get, post, put

from appliance.api.http_request import HttpRequest
from appliance.board.findings import Finding
from appliance.board.history import Sample
from appliance.core.errors import InvalidRequestError
from appliance.core.recent_log import LogLine
from appliance.serving.queries import Preload
from appliance.status.views import CacheView, LoadedView, StatusView


@get("/status")
async def show_status(request: HttpRequest) -> StatusView:
    """Read the board's sensors."""
    return await request.services.status.board()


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
    return [*await request.services.status.findings(), *request.services.monitor.findings()]


@get("/monitoring")
async def show_monitoring(request: HttpRequest) -> list[Finding]:
    """Those of the findings that are about the MQTT broker and the receiver of alerts."""
    return request.services.monitor.findings()


@post("/monitoring/test", status_code=204)
async def send_test_alert(request: HttpRequest) -> None:
    """Post a test to `alert_url`."""
    await request.services.monitor.send_test()


@get("/loaded")
async def list_loaded(request: HttpRequest) -> list[LoadedView]:
    """List the loaded models."""
    await request.services.workers.ping_servers()
    return request.services.status.loaded()


@put("/loaded/{name:path}", status_code=204)
async def load(request: HttpRequest, name: str) -> None:
    """Load a model, and wait until it is ready. A remote one has to answer a one-token trial."""
    model = request.services.library.resolve(name[1:])
    if fault := await request.services.workers.try_server(model):
        raise fault
    await request.answer(Preload(model.name, request.stats))


@delete("/loaded/{name:path}")
async def unload(request: HttpRequest, name: str) -> None:
    """Unload a model, once its replies have finished."""
    await request.services.workers.stop(request.services.library.resolve(name[1:]))


@get("/log")
async def list_log(request: HttpRequest, after: int = 0) -> list[LogLine]:
    """The log's last lines, oldest first. `after` is the number of the last one seen."""
    return request.services.log.after(after)


@get("/cache")
async def show_cache(request: HttpRequest) -> CacheView:
    """What the prompt cache holds on disk, and how much it may."""
    return await request.services.status.cache()


@delete("/cache")
async def clear_cache(request: HttpRequest) -> None:
    """Forget every prompt, in memory and on disk."""
    await request.services.cache.clear()
