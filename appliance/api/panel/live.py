"""One event stream for each open page, which sends a region's HTML whenever it has changed."""

import asyncio
import itertools
from collections.abc import AsyncIterator

from litestar import get
from litestar.response import Stream

from appliance.api.encoding import EVENT_STREAM, data_event
from appliance.api.http_request import HttpRequest
from appliance.api.panel.rendering import render_region
from appliance.core.errors import InvalidRequestError, UnauthorizedError

# The templates in web/templates/live, and the seconds between two looks at each.
REGIONS = {
    "readings": 2,
    "running": 1,
    "health": 30,
    "board": 30,
    "first-model": 1,
    "downloads": 1,
    "installed": 2,
    "catalogue": 10,
    "model": 2,
    "voice": 2,
    "wyoming": 10,
    "keys": 5,
    "requests": 1,
    "recording": 2,
    "recipes": 5,
    "recent": 2,
    "request": 5,
    "log": 2,
    "config": 10,
    "monitoring": 2,
    "engines": 10,
    "cache": 10,
    "logins": 10,
}
# Silence is how a page learns that what it shows is stale. It cannot see a stream's comments.
_SECONDS_BETWEEN_BEATS = 2


@get("/live")
async def follow(request: HttpRequest, regions: str = "") -> Stream:
    names = set(regions.split(",")) - {""}
    if not names <= REGIONS.keys():
        raise InvalidRequestError("This page is out of date. Reload it.", param="regions")
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(_changes(request, names), media_type=EVENT_STREAM, headers=headers)


async def _changes(http: HttpRequest, names: set[str]) -> AsyncIterator[bytes]:
    shown: dict[str, str] = {}
    for second in itertools.count():
        if not _is_still_owner(http):
            return
        due = {it: await render_region(http, it) for it in names if second % REGIONS[it] == 0}
        changed = {name: str(html) for name, html in due.items() if html != shown.get(name)}
        if changed or second % _SECONDS_BETWEEN_BEATS == 0:
            shown |= changed
            yield data_event(changed)
        await asyncio.sleep(1)


def _is_still_owner(http: HttpRequest) -> bool:
    try:
        return http.identify().is_owner
    except UnauthorizedError:
        return False
