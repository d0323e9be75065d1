"""What has happened lately: the requests that have ended, and the log."""

from litestar import get
from msgspec import Struct

from appliance.api.http_request import HttpRequest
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
    stats, usage = ended.stats, ended.stats.usage
    return RecentView(
        id=stats.id,
        time=ended.time - stats.age,
        app=stats.app,
        address=stats.address,
        route=stats.route,
        model=stats.model,
        engine=stats.engine,
        priority=stats.priority,
        wait=stats.started,
        first_token=stats.first_token,
        seconds=stats.age,
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=usage.cached_tokens,
        completion_tokens=usage.completion_tokens,
        cached_share=usage.cached_tokens / usage.prompt_tokens if usage.prompt_tokens else None,
        reading_speed=stats.reading_speed if stats.first_token or not ended.error else None,
        writing_speed=stats.writing_speed,
        outcome=ended.error or stats.outcome or "ok",
        failed=ended.error is not None,
        cache_hint=stats.cache_hint,
    )


@get("/activity")
async def list_activity(request: HttpRequest) -> list[RecentView]:
    """The last requests that have ended, newest first, without their text."""
    return [_view(ended) for ended in reversed(request.services.activity.recent)]


@get("/log")
async def list_log(request: HttpRequest, after: int = 0) -> list[LogLine]:
    """The log's last lines, oldest first. `after` is the number of the last one seen."""
    return request.services.log.after(after)


ROUTES = [list_activity, list_log]
