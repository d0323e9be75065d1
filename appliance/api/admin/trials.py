"""Trying a model on the built-in house."""

from litestar import delete, get, post
from msgspec import Struct

from appliance.api.http_request import HttpRequest
from appliance.home_assistant.trial.results import TrialView


class TrialBody(Struct):
    model: str


@post("/trials", status_code=202, body=TrialBody)
async def start_trial(request: HttpRequest) -> TrialView:
    """Start trying a model on house commands, in the background."""
    return await request.services.trials.start((await request.decode(TrialBody)).model)


@get("/trials")
async def list_trials(request: HttpRequest) -> list[TrialView]:
    """List each model's last trial since Rockling started."""
    return request.services.trials.listed()


@get("/trials/{name:path}")
async def show_trial(request: HttpRequest, name: str) -> TrialView:
    """Show how far a model's last trial has come, and what it has found."""
    return request.services.trials.show(name[1:])


@delete("/trials/{name:path}")
async def stop_trial(request: HttpRequest, name: str) -> None:
    """Stop a model's trial, if it is still running."""
    await request.services.trials.stop(name[1:])
