"""What is loaded and what is being answered, and stopping either."""

import math

from litestar import delete, get, put

from appliance.api.http_request import HttpRequest
from appliance.core.errors import NotFoundError, RequestCancelledError
from appliance.status.views import LoadedView, RequestView


@get("/loaded")
async def list_loaded(request: HttpRequest) -> list[LoadedView]:
    """List the loaded models."""
    pool, views = request.services.residency.pool, []
    for resident, worker in pool.workers.items():
        plan, left = resident.plan, pool.scheduler.seconds_left(resident)
        views.append(
            LoadedView(
                name=plan.model,
                engine=plan.engine,
                state="stopping" if resident.retiring else resident.state,
                pid=worker.pid,
                memory=plan.memory,
                context=plan.load.options.context,
                requests=len(resident.tickets),
                pinned=plan.model in pool.scheduler.pinned,
                unloads_in=None if left == math.inf else max(0, left),
            )
        )
    return views


@put("/loaded/{name:path}", status_code=204)
async def load(request: HttpRequest, name: str) -> None:
    """Load a model, and wait until it is ready."""
    model = request.services.library.resolve(name[1:])
    request.stats.model = model.name
    async with request.tracked(), request.services.residency.lease(model):
        pass


@delete("/loaded/{name:path}")
async def unload(request: HttpRequest, name: str) -> None:
    """Unload a model, once its replies have finished."""
    await request.services.residency.unload(request.services.library.resolve(name[1:]))


@get("/requests")
async def list_requests(request: HttpRequest) -> list[RequestView]:
    """List the running and waiting requests."""
    return [
        RequestView(
            id=stats.id,
            app=stats.app,
            model=stats.model,
            engine=stats.engine,
            priority=stats.priority,
            state="writing" if stats.first_token else "reading" if stats.started else "waiting",
            seconds=stats.age,
            prompt_tokens=stats.usage.prompt_tokens,
            completion_tokens=stats.usage.completion_tokens,
        )
        for stats in request.services.activity.records.values()
    ]


@delete("/requests/{request_id:str}")
async def cancel_request(request: HttpRequest, request_id: str) -> None:
    """Stop a request."""
    bare_id = request_id.strip().lower()[-24:]  # A dialect puts its prefix before the id.
    if not request.services.activity.interrupt(
        bare_id, RequestCancelledError("The owner stopped it.")
    ):
        raise NotFoundError(f"No request {request_id[:60]!r} is under way; it may have finished.")


ROUTES = [list_loaded, load, unload, list_requests, cancel_request]
