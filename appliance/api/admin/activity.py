"""What has happened lately: the requests that have ended, and the log."""

from litestar import get
from msgspec import Struct

from appliance.api.http_request import Call
from appliance.core.recent_log import LogLine
from appliance.serving.tracker import Ended
from appliance.settings.model import Priority


class RecentView(Struct):
    id: str
    time: float
    app: str
    address: str
    route: str
    model: str | None
    engine: str | None
    priority: Priority
    # Seconds after `time`.
    wait: float | None
    first_token: float | None
    seconds: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    cached_share: float | None
    # Tokens a second.
    reading_speed: float | None
    writing_speed: float | None
    # Why the reply ended, or the error's code.
    outcome: str
    failed: bool
    cache_hint: str | None


def _view(ended: Ended) -> RecentView:
    record, usage = ended.record, ended.record.usage
    return RecentView(
        id=record.id,
        time=ended.time - record.age,
        app=record.app,
        address=record.address,
        route=record.route,
        model=record.model,
        engine=record.engine,
        priority=record.priority,
        wait=record.started,
        first_token=record.first_token,
        seconds=record.age,
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=usage.cached_tokens,
        completion_tokens=usage.completion_tokens,
        cached_share=usage.cached_tokens / usage.prompt_tokens if usage.prompt_tokens else None,
        reading_speed=record.reading_speed if record.first_token or not ended.error else None,
        writing_speed=record.writing_speed,
        outcome=ended.error or record.outcome or "ok",
        failed=ended.error is not None,
        cache_hint=record.cache_hint,
    )


@get("/activity")
async def list_activity(request: Call) -> list[RecentView]:
    """The last requests that have ended, newest first, without their text."""
    return [_view(ended) for ended in reversed(request.parts.activity.recent)]


@get("/log")
async def list_log(request: Call, after: int = 0) -> list[LogLine]:
    """The log's last lines, oldest first. `after` is the number of the last one seen."""
    return request.parts.log.after(after)


ROUTES = [list_activity, list_log]
