"""/metrics, for Prometheus."""

import asyncio
import importlib

from litestar import Response, get

from appliance.api.http_request import HttpRequest


@get("/metrics")
async def metrics(request: HttpRequest) -> Response[bytes]:
    # Most homes never ask, and keep the 2 MB that the library takes.
    await asyncio.to_thread(importlib.import_module, "prometheus_client")
    from appliance.api import metric_families

    readings = await asyncio.to_thread(request.services.sensors.read)
    page = metric_families.page(request.services, readings)
    return Response(page, media_type="text/plain; version=0.0.4")


ROUTES = [metrics]
