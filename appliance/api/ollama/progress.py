"""A download, followed to its end and reported in Ollama's progress lines."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterator

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from appliance.api.encoding import Json
from appliance.api.errors import ollama_error, public_error
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.wire import NDJSON, line
from appliance.core.errors import ConflictError, RocklingError
from appliance.models.downloads.download import Download

_SECONDS_BETWEEN_LINES = 0.25
_MANIFEST: Json = {"status": "pulling manifest"}
_SUCCESS: Json = {"status": "success"}


async def report(http: HttpRequest, download: Download | None, *, stream: bool) -> ASGIApp:
    """An installed model has no download. One that has goes on if the caller hangs up."""
    http.stats.computes = False

    async def send_lines(_scope: Scope, _receive: Receive, send: Send) -> None:
        async def write(status: Json, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": line(status), "more_body": more})

        headers = [(b"content-type", NDJSON.encode()), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            async with http.tracked():
                async for status in _statuses(download):
                    await write(status)
        except RocklingError as error:
            await write(ollama_error(public_error(http, error)), more=False)
        else:
            await write(_SUCCESS, more=False)

    if stream:
        return send_lines
    async with http.tracked():
        async for _ in _statuses(download):
            pass
    return ASGIResponse(body=line(_SUCCESS), media_type="application/json")


async def _statuses(download: Download | None) -> AsyncIterator[Json]:
    yield _MANIFEST
    if download and download.task:
        async for status in _follow(download, download.task):
            yield status
        if download.failure:
            raise download.failure.error()
        if download.state != "done":
            raise ConflictError(
                "The owner has paused or cancelled the download. Pull again to go on."
            )
    yield {"status": "writing manifest"}


async def _follow(download: Download, task: asyncio.Task[None]) -> AsyncIterator[Json]:
    reported: list[Json] = []
    fetched = False
    while not task.done():
        await asyncio.wait([task], timeout=_SECONDS_BETWEEN_LINES)
        files = list(_files(download))
        updates = [file for file in files if file not in reported]
        reported = files
        if download.state == "queued":
            updates = [_MANIFEST]
        elif download.state == "downloading":
            updates = updates or files[-1:]  # Said again, so that a stalled stream stays open.
        elif download.state in ("converting", "done") and not fetched:
            updates.append({"status": "verifying sha256 digest"})
            fetched = True
        elif download.state == "converting":
            updates = [{"status": download.note or "checking"}]
        for status in updates:
            yield status


def _files(download: Download) -> Iterator[Json]:
    """The files begun so far. They arrive in order, so one count of bytes describes them all."""
    left = download.meter.completed
    for file in download.file_list.files if download.file_list else []:
        # Clients tell files apart by digest, so one that has no checksum borrows its name's.
        digest = file.sha256 or hashlib.sha256(file.name.encode()).hexdigest()
        size = left if file.size is None else file.size
        yield {
            "status": f"pulling {digest[:12]}",
            "digest": f"sha256:{digest}",
            "total": size,
            "completed": min(left, size),
        }
        left -= size
        if left < 0:
            return
