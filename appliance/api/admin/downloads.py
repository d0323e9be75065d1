"""Getting models in: pulls, imports and adapters are all downloads."""

from typing import Annotated

from litestar import delete, get, post, put
from msgspec import Meta, Struct

from appliance.api.http_request import HttpRequest
from appliance.models import catalogue, voice_setup
from appliance.models.downloads.download import Download
from appliance.models.downloads.requests import LocalFile, new_adapter, new_import
from appliance.models.sources.speech import require_engine
from appliance.status.views import DownloadView


class PullBody(Struct):
    source: str
    name: str | None = None
    quant: str | None = None


class ImportBody(Struct):
    files: list[LocalFile]
    name: str | None = None
    origin: str | None = None
    quant: str | None = None
    engine: str | None = None


class AdapterBody(Struct):
    model: str
    files: list[LocalFile]
    name: str | None = None
    scale: Annotated[float, Meta(gt=-100, lt=100)] = 1.0


class VoiceSetupBody(Struct):
    language: str


def _view(download: Download) -> DownloadView:
    meter, total = download.meter, download.total
    speed = meter.speed if download.state == "downloading" and not download.note else 0
    return DownloadView(
        id=download.id,
        name=download.name,
        adapter=download.spec.adapter,
        source=download.spec.key,
        state=download.state,
        reason=download.file_list.reason if download.file_list else None,
        note=download.note,
        completed=meter.completed,
        total=total,
        speed=speed,
        seconds_left=(total - meter.completed) / speed if total and speed else None,
        converted=download.converted,
        error=download.failure,
        restoring=download.unfinished and download.spec.restored is not None,
    )


@get("/catalogue")
async def list_catalogue(request: HttpRequest) -> list[catalogue.Listed]:
    """List the suggested models, and whether each fits this board."""
    return catalogue.listing(request.services.machine())


@get("/downloads")
async def list_downloads(request: HttpRequest) -> list[DownloadView]:
    """List the downloads, oldest first."""
    return [_view(download) for download in request.services.downloads.all.values()]


@post("/downloads", status_code=200, body=PullBody)
async def pull(request: HttpRequest) -> DownloadView:
    """Start to download a model."""
    body = await request.decode(PullBody)
    return _view(await request.services.downloads.pull(body.source, body.name, body.quant))


@get("/voice-setups")
async def list_voice_setups() -> list[voice_setup.VoiceSetup]:
    """List the languages in which voice can be set up in one step."""
    return voice_setup.SETUPS


@post("/voice-setups", status_code=200, body=VoiceSetupBody)
async def set_up_voice(request: HttpRequest) -> list[DownloadView]:
    """Start to download the models that hear and speak a language."""
    setup = voice_setup.setup_for((await request.decode(VoiceSetupBody)).language)
    require_engine(request.services.machine())
    sources = (setup.speech, setup.transcription)
    return [_view(await request.services.downloads.pull(it, None, None)) for it in sources]


@post("/imports", status_code=200, body=ImportBody)
async def announce_import(request: HttpRequest) -> DownloadView:
    """Announce a model's files, whose bytes follow as the download's content."""
    body = await request.decode(ImportBody)
    download = new_import(
        request.services.library,
        body.files,
        name=body.name,
        origin=body.origin,
        quant=body.quant,
        engine=body.engine,
    )
    return _view(await request.services.downloads.add(download))


@post("/adapters", status_code=200, body=AdapterBody)
async def announce_adapter(request: HttpRequest) -> DownloadView:
    """Announce an adapter's file, whose bytes follow as the download's content."""
    body = await request.decode(AdapterBody)
    download = new_adapter(request.services.library, body.files, body.model, body.name, body.scale)
    return _view(await request.services.downloads.add(download))


@put("/downloads/{download_id:str}/content", body=bytes)
async def send_content(request: HttpRequest, download_id: str) -> DownloadView:
    """Send the announced files, one after another."""
    download = request.services.downloads.get(download_id)
    await request.services.downloads.send(download, request.chunks())
    return _view(download)


@get("/downloads/{download_id:str}")
async def show_download(request: HttpRequest, download_id: str) -> DownloadView:
    """Show a download's progress."""
    return _view(request.services.downloads.get(download_id))


@post("/downloads/{download_id:str}/pause", status_code=200)
async def pause(request: HttpRequest, download_id: str) -> DownloadView:
    """Pause a download."""
    download = request.services.downloads.get(download_id)
    await request.services.downloads.pause(download)
    return _view(download)


@post("/downloads/{download_id:str}/resume", status_code=200)
async def resume(request: HttpRequest, download_id: str) -> DownloadView:
    """Carry on with a paused or failed download."""
    download = request.services.downloads.get(download_id)
    request.services.downloads.resume(download)
    return _view(download)


@delete("/downloads/{download_id:str}")
async def cancel(request: HttpRequest, download_id: str) -> None:
    """Cancel a download, and discard what has arrived."""
    await request.services.downloads.cancel(request.services.downloads.get(download_id))
