"""Requests: those under way, those that have ended, and recording the text of the next."""

from typing import Annotated

from litestar import delete, get, put
from msgspec import Meta, Struct

from appliance.api.http_request import HttpRequest
from appliance.core.errors import NotFoundError, RequestCancelledError
from appliance.serving.recorder import MOST_REQUESTS, USUAL_REQUESTS, Recorder
from appliance.status.request_views import RecentDetails, RecentView, RecordingView, RequestView


class RecordingBody(Struct):
    requests: Annotated[int, Meta(ge=1, le=MOST_REQUESTS)] = USUAL_REQUESTS


@get("/requests")
async def list_requests(request: HttpRequest) -> list[RequestView]:
    """List the running and waiting requests."""
    return request.services.status.requests()


@delete("/requests/{request_id:str}")
async def cancel_request(request: HttpRequest, request_id: str) -> None:
    """Stop a request."""
    bare_id = request_id.strip().lower()[-24:]  # A dialect puts its prefix before the id.
    stopped = RequestCancelledError("The owner stopped it.")
    if not request.services.tracker.interrupt(bare_id, stopped, by="owner"):
        raise NotFoundError(f"No request {request_id[:60]!r} is under way; it may have finished.")


@get("/activity")
async def list_activity(request: HttpRequest, folded: bool = False) -> list[RecentView]:
    """The last requests that have ended or been refused, newest first, without their text."""
    activity = request.services.activity
    return activity.folded() if folded else activity.recent()


@get("/activity/{request_id:str}")
async def show_activity(request: HttpRequest, request_id: str) -> RecentDetails:
    """One of them, by the start of its id, with its text if that has been recorded."""
    return request.services.activity.details(request_id)


@get("/recording")
async def show_recording(request: HttpRequest) -> RecordingView:
    """Whether requests' text is being recorded, and whose has been."""
    return _view(request.services.recorder)


@put("/recording", body=RecordingBody)
async def start_recording(request: HttpRequest) -> RecordingView:
    """Keep the text of the next few requests, in memory and for an hour."""
    request.services.recorder.start((await request.decode(RecordingBody)).requests)
    return _view(request.services.recorder)


@delete("/recording")
async def end_recording(request: HttpRequest) -> None:
    """Stop recording, and forget all recorded text."""
    request.services.recorder.forget()


def _view(recorder: Recorder) -> RecordingView:
    return RecordingView(recorder.wanted, [*recorder.transcripts])
