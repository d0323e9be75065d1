"""Changing what is installed: /api/pull, /api/copy and /api/delete."""

import asyncio
import hashlib
import shlex
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing

from litestar import delete, post
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import Struct

from appliance.api.encoding import Json
from appliance.api.errors import ollama_error, public_error
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.wire import NDJSON, ModelBody, line
from appliance.core.errors import ConflictError, InvalidRequestError, RocklingError
from appliance.models.downloads.copies import copy_model
from appliance.models.downloads.download import Download
from appliance.models.library import Library
from appliance.models.names import DEFAULT, normalise, parse_reference

SECONDS_BETWEEN_LINES = 0.25
_MANIFEST: Json = {"status": "pulling manifest"}
_SUCCESS: Json = {"status": "success"}


class PullBody(ModelBody, kw_only=True):
    stream: bool = True


class CopyBody(Struct):
    source: str
    destination: str


def require_manager(http: HttpRequest, refusal: str) -> None:
    if not http.caller.is_owner:
        http.client_info.check_manager(refusal)


def _is_usable(library: Library, name: str) -> bool:
    if model := library.find(name):
        return not model.problem
    return normalise(name) in dict(library.usable_names())


@post("/api/pull", status_code=200)
async def pull(request: HttpRequest) -> ASGIApp:
    body, library = await request.decode(PullBody), request.services.library
    download = None
    if not _is_usable(library, body.wanted):
        quoted = shlex.quote(body.wanted[:200])
        require_manager(
            request,
            f"{quoted} is not installed, and only the owner may download models. Choose an "
            f"installed one, or run this on the appliance and try again: `rockling pull {quoted}`.",
        )
        download = await request.services.downloads.pull(body.wanted, None, None)
    return await report(request, pull_statuses(download), stream=body.stream)


@post("/api/copy", status_code=200)
async def copy(request: HttpRequest) -> str:
    require_manager(
        request,
        "Only the owner may copy models. Run `rockling cp` on the appliance, or for a second name "
        "`rockling alias add`.",
    )
    body = await request.decode(CopyBody)
    await copy_model(request.services.library, body.source, body.destination)
    return ""


@delete("/api/delete", status_code=200)
async def remove(request: HttpRequest) -> str:
    """Each listed name removes the thing that it names, and no more."""
    require_manager(
        request, "Only the owner may delete models. Run `rockling rm` on the appliance."
    )
    library = request.services.library
    reference = parse_reference((await request.decode(ModelBody)).wanted)
    model, name = library.resolve(reference.model), normalise(reference.model)
    if reference.adapter is not None:
        await library.remove_adapter(model, reference.adapter)
    elif name in model.aliases:
        await library.remove_alias(name)
    elif name == DEFAULT:
        raise InvalidRequestError(
            f"{DEFAULT} only stands for {model.name}. To delete that, name it.", param="model"
        )
    else:
        await library.remove(model)
        await request.services.workers.unload(model.name)
    return ""


async def report(http: HttpRequest, statuses: AsyncGenerator[Json], *, stream: bool) -> ASGIApp:
    http.stats.computes = False

    async def send_lines(_scope: Scope, _receive: Receive, send: Send) -> None:
        async def write(status: Json, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": line(status), "more_body": more})

        headers = [(b"content-type", NDJSON.encode()), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            async with http.tracked(), aclosing(statuses):
                async for status in statuses:
                    await write(status)
        except RocklingError as error:
            await write(ollama_error(public_error(http, error)), more=False)
        else:
            await write(_SUCCESS, more=False)

    if stream:
        return send_lines
    async with http.tracked():
        async for _ in statuses:
            pass
    return ASGIResponse(body=line(_SUCCESS), media_type="application/json")


async def pull_statuses(download: Download | None) -> AsyncGenerator[Json]:
    """An installed model has no download. One that has goes on if the caller hangs up."""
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
        await asyncio.wait([task], timeout=SECONDS_BETWEEN_LINES)
        files = list(_files(download))
        updates = [file for file in files if file not in reported]
        reported = files
        if download.state == "queued":
            updates = [{"status": download.note} if download.note else _MANIFEST]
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
