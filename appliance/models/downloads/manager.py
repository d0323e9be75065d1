"""The list of downloads: adding to it, pausing, resuming, cancelling, and surviving restarts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace
from sqlmodel import Session, col, delete, select

from appliance.core.errors import (
    BadModelError,
    ConflictError,
    Failure,
    ModelNotFoundError,
    NotFoundError,
    RocklingError,
    UnavailableError,
    storage_error,
)
from appliance.models import disk
from appliance.models.downloads.download import Download, DownloadSpec, State
from appliance.models.downloads.installer import Installer
from appliance.models.downloads.requests import is_installed, new_pull
from appliance.models.downloads.staging import Staging, Upload
from appliance.models.library import Library
from appliance.models.records import add_file
from appliance.models.sources.file_list import Machine
from appliance.store.database import Database
from appliance.store.tables import DownloadRow

log = logging.getLogger(__name__)

_HISTORY = 50
_ENDED = ("done", "failed", "cancelled")


class Downloads:
    def __init__(self, database: Database, library: Library, machine: Callable[[], Machine]):
        self.all: dict[str, Download] = {}  # The oldest comes first.
        self._database = database
        self._library = library
        self._staging = Staging(library.folder)
        self.converter = asyncio.Lock()  # Conversions take turns, for their memory.
        self._installer = Installer(library, self._staging, self.converter, machine, self._record)
        self._uploads: dict[str, Upload] = {}
        # Downloads of one source take turns, so that the later ones find it installed.
        self._sources: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def start(self) -> None:
        statement = select(DownloadRow).order_by(col(DownloadRow.added))
        rows = await self._database.run(lambda session: session.exec(statement).all())
        self.all = {row.id: Download.of(row) for row in rows}
        for download in self.all.values():
            if download.under_way and download.is_import:
                await self._fail(download, ConflictError("Rockling stopped. Import it again."))
            held = await disk.run(self._staging.held, download.id)
            download.meter.skip_to((download.total or 0) if download.state == "done" else held)
            if download.under_way:
                self._start_task(download)
        resumable = {d.id for d in self.all.values() if d.unfinished}
        await disk.run(self._staging.clear_all_but, resumable)

    async def close(self) -> None:
        """Their rows stay as they are, so the next start carries on."""
        await asyncio.gather(*map(self._stop, self.all.values()))

    def get(self, download_id: str) -> Download:
        if download := self.all.get(download_id.strip().lower()):
            return download
        raise NotFoundError(f"There is no download {download_id[:40]!r}. See `rockling downloads`.")

    async def pull(self, source: str, name: str | None, quant: str | None) -> Download:
        awaited = {download.spec.key: download.name for download in self._restoring()}
        return await self.add(new_pull(self._library, source, name, quant, awaited))

    async def add(self, download: Download) -> Download:
        if is_installed(self._library, download.name, download.spec):
            download.state = "done"
            return download
        await self._library.require_disk()
        if same := self._unfinished(download.name, download.spec):
            self.resume(same)
            return same
        if download.is_import:  # Its sender hears of a refusal before it sends gigabytes.
            await self._installer.reserve_space(download)
        self.all[download.id] = download
        self._start_task(download)
        return download

    async def send(self, download: Download, content: AsyncIterator[bytes]) -> None:
        """Hand an import its bytes, and wait until it needs no more."""
        upload = self._uploads.pop(download.id, None)
        if upload is None or download.task is None:
            raise download.failure.error() if download.failure else _cannot("receive", download)
        upload.content.set_result(content)
        await asyncio.wait([upload.received, download.task], return_when=asyncio.FIRST_COMPLETED)
        if download.failure:
            raise download.failure.error()

    async def pause(self, download: Download) -> None:
        if download.is_import:
            raise ConflictError("An import cannot be paused. Cancel it, and import again later.")
        await self._stop(download)
        if not download.under_way and download.state != "paused":
            raise _cannot("pause", download)
        await self._record(download, "paused")

    def resume(self, download: Download) -> None:
        if download.under_way:
            return
        if download.is_import or download.state not in ("paused", "failed"):
            raise _cannot("resume", download)
        self._start_task(download)

    async def cancel(self, download: Download) -> None:
        await self._stop(download)
        if download.state == "done":
            raise _cannot("cancel", download)
        await disk.run(self._staging.clear, download.id)
        download.failure = None
        await self._record(download, "cancelled")

    def _unfinished(self, name: str, spec: DownloadSpec) -> Download | None:
        for other in reversed(self.all.values()):
            same = (other.name, other.spec.key) == (name, spec.key)
            if same and not other.is_import and other.unfinished:
                # Its spelling may be better, or the credentials in a URL fresher.
                other.spec = replace(spec, restored=spec.restored or other.spec.restored)
                return other
        return None

    def _restoring(self) -> list[Download]:
        """Those that hold a backup's choices for a model that has yet to arrive."""
        return [d for d in self.all.values() if d.spec.restored and d.unfinished]

    def _start_task(self, download: Download) -> None:
        download.state, download.failure = "queued", None
        if download.is_import:
            self._uploads[download.id] = Upload()
        download.task = asyncio.create_task(self._run(download, self._uploads.get(download.id)))

    async def _stop(self, download: Download) -> None:
        if download.task:
            download.task.cancel()
            await asyncio.wait([download.task])

    async def _run(self, download: Download, upload: Upload | None) -> None:
        try:
            await self._record(download, "queued")
            if upload:
                await self._installer.receive(download, upload)
                await self._finish(download)
            else:
                async with self._sources.setdefault(download.spec.key, asyncio.Lock()):
                    await self._installer.pull(download)
                    await self._finish(download)
        except RocklingError as error:
            await disk.uninterrupted(self._fail(download, error))
        except OSError as error:
            await disk.uninterrupted(self._fail(download, storage_error(error)))
        except Exception:
            log.exception("Download %s met a bug", download.id)
            await self._fail(download, RocklingError("Rockling met a bug; its log has details."))
        finally:
            self._uploads.pop(download.id, None)

    async def _finish(self, download: Download) -> None:
        file = await self._installer.prepare(download)

        async def install() -> None:
            staged = {self._staging.folder(download.id): file}
            record = partial(add_file, file=file, settings=download.spec.settings)
            try:
                await self._library.install(download.name, staged, record)
            except ConflictError:  # Unless it lost a race to an import of the very same file.
                if not is_installed(self._library, download.name, download.spec):
                    raise
                await disk.run(self._staging.clear, download.id)
            if not download.spec.adapter:
                await self._apply_restored(download)
            await self._record(download, "done")

        await disk.uninterrupted(install())  # A pause or a cancel then finds it done.

    async def _apply_restored(self, arrived: Download) -> None:
        """Once, and by whichever way a model of that name has come."""
        holders = [download for download in self._restoring() if download.name == arrived.name]
        if not (holders and (saved := holders[-1].spec.restored)):
            return
        choices = replace(saved, settings=saved.settings | arrived.spec.settings)
        await self._library.change(lambda session: choices.apply(session, arrived.name))
        for holder in holders:
            holder.spec = replace(holder.spec, restored=None)
            await self._record(holder, holder.state)

    async def _fail(self, download: Download, error: RocklingError) -> None:
        """Unless the model itself is at fault, what has arrived is kept for the next try."""
        if away := await self._library.check_disk():
            error = UnavailableError(away)
        failure = Failure.of(error)
        if download.spec.restored:
            failure = replace(failure, message=f"{error.message} {_restore_advice(download)}")
        if download.is_import or isinstance(error, BadModelError | ModelNotFoundError):
            await disk.run(self._staging.clear, download.id)
            download.meter.skip_to(0)
        if not away and not await disk.run(self._staging.held, download.id):
            download.file_list = download.file_list if download.is_import else None
        download.failure = failure
        await self._record(download, "failed")

    async def _record(self, download: Download, state: State) -> None:
        download.state, download.note = state, None
        kept = self._restoring()
        ended = [d.id for d in self.all.values() if d.state in _ENDED and d not in kept]
        forgotten = [old for old in ended[:-_HISTORY] if old != download.id]
        for old in forgotten:
            del self.all[old]
        row = download.row()

        def write(session: Session) -> None:
            session.merge(row)
            session.exec(delete(DownloadRow).where(col(DownloadRow.id).in_(forgotten)))

        try:
            await self._database.run(write)
        except RocklingError as error:  # Cancelling has to work on a full disk above all.
            log.warning("Cannot record download %s as %s: %s", download.id, state, error.message)
        if not download.under_way:
            log.info("download id=%s model=%s state=%s", download.id, download.name, state)


def _restore_advice(download: Download) -> str:
    advice = f"The backup's settings wait until {download.name} is pulled or imported."
    source = download.spec.source or ""
    if not download.file_list and source.startswith("hf.co/") and source.islower():
        advice += " Older backups lack a repository's capitals, so try pulling it with them."
    return advice


def _cannot(action: str, download: Download) -> ConflictError:
    return ConflictError(f"Download {download.id} cannot {action}: its state is {download.state}.")
