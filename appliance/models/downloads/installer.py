"""A download's way from its source into the library: gather the files, prepare them, install."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass

import httpx
import msgspec
from msgspec.structs import replace

from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.engines.model_info import ModelInfo
from appliance.models import disk, inspector
from appliance.models.downloads.download import Download, State
from appliance.models.downloads.staging import Staging, Upload
from appliance.models.formats.filenames import parts_of
from appliance.models.formats.registry import WEIGHT_FORMATS
from appliance.models.library import Library
from appliance.models.model import ModelFile
from appliance.models.names import name_from
from appliance.models.records import name_taken
from appliance.models.sources.address import Source, WebSource, parse_source, respelled
from appliance.models.sources.client import make_client
from appliance.models.sources.file_list import FileList, Machine
from appliance.models.sources.http import BACKGROUND, INTERACTIVE, MismatchError, already_found
from appliance.models.sources.resolve import resolve
from appliance.models.sources.transfer import discard, fetch
from appliance.store.tables import FileRow

_TRANSFERS_AT_ONCE = 2


@dataclass
class Installer:
    library: Library
    staging: Staging
    converter: asyncio.Lock
    machine: Callable[[], Machine]
    record: Callable[[Download, State], Awaitable[None]]

    def __post_init__(self) -> None:
        self._transfers = asyncio.Semaphore(_TRANSFERS_AT_ONCE)
        self._reserving: set[Download] = set()

    async def pull(self, download: Download) -> None:
        same_source = (file for _, file in self.library.pulled_from(download.spec.key))
        if installed := next((file for file in same_source if not file.problem), None):
            await self._share(download, installed)
        else:
            async with self._transfers:
                await self._fetch(download)

    async def receive(self, download: Download, upload: Upload) -> None:
        assert download.file_list
        folder = self.staging.folder(download.id)
        await self.record(download, "downloading")
        await upload.save(download.file_list, folder, download.meter.update)

    async def reserve_space(self, download: Download) -> None:
        """Refuse, before any weights move, what the name or the disk has no room for."""
        assert download.file_list
        await self.library.require_disk()
        self._check_name(download, download.file_list)
        self._reserving = {other for other in self._reserving if other.under_way} - {download}
        promised = sum((other.total or 0) - other.meter.completed for other in self._reserving)
        await disk.run(self.staging.open, download.id, download.file_list, max(0, promised))
        self._reserving.add(download)

    async def prepare(self, download: Download) -> FileRow:
        file_list, spec = download.file_list, download.spec
        folder = self.staging.folder(download.id)
        assert file_list

        def on_progress(progress: inspector.Progress) -> None:
            download.note, download.converted = progress.stage, progress.fraction

        await self.record(download, "converting")
        stem, keep_checkpoint = name_from(download.name), bool(spec.precision or spec.adapter)
        job = inspector.Prepare(str(folder), stem, file_list.quant, keep_checkpoint)
        is_checkpoint = any(file.name.endswith(".safetensors") for file in file_list.files)
        converts = file_list.quant or (is_checkpoint and not keep_checkpoint)
        # A file that is only inspected waits for nobody.
        async with self.converter if converts else nullcontext():
            prepared = await inspector.prepare(job, on_progress)
        check_kind(prepared.info, self._adapted(download))
        footprint = await disk.run(disk.footprint, parts_of(folder / prepared.weights))
        same_source = (file.spelled_source for _, file in self.library.pulled_from(spec.key))
        return FileRow(
            path=prepared.weights,
            model=download.name,
            companions=prepared.companions,
            size=footprint.size,
            stamp=footprint.stamp,
            findings=msgspec.to_builtins(described(prepared, file_list)),
            source=respelled(spec.key, filter(None, [*download.urls, *same_source, spec.source])),
            load_advice=file_list.load_advice,
            adapter=spec.adapter,
            scale=spec.scale,
        )

    async def _share(self, download: Download, installed: ModelFile) -> None:
        """A second name for what is installed takes no network and, with hard links, no disk."""
        download.file_list = FileList(
            [],
            "Sharing the files of an installed model.",
            load_advice=installed.load_advice,
            context_limit=installed.info.context_limit,
            defaults=installed.info.defaults,
            license=installed.info.license,
        )
        await disk.run(self.staging.clear, download.id)
        await self.reserve_space(download)
        await disk.run(disk.link_or_copy, installed.all_paths, self.staging.folder(download.id))

    async def _fetch(self, download: Download) -> None:
        assert download.spec.source
        source = parse_source(download.spec.source, download.spec.quant)
        async with await asyncio.to_thread(make_client) as client:
            if not (download.file_list and download.file_list.files):
                download.file_list = await resolve(
                    source, client, self.machine(), INTERACTIVE, download.tell
                )
            # A stored list holds no secrets, so the client has to learn a URL's again.
            elif isinstance(source, WebSource) or not download.file_list.pinned:
                await self._refresh(download, source, client)
            try:
                await self._transfer(download, client)
            except MismatchError:
                if not await self._refresh(download, source, client):
                    raise
                await self._transfer(download, client)

    async def _refresh(self, download: Download, source: Source, client: httpx.AsyncClient) -> bool:
        """List the files again, drop what is held of any that changed, and say if any did."""
        assert download.file_list
        with already_found():
            file_list = await resolve(source, client, self.machine(), BACKGROUND, download.tell)
        earlier, current = download.file_list.files, {file.identity for file in file_list.files}
        for file in earlier:
            if file.identity not in current:
                await discard(file, self.staging.folder(download.id))
        download.file_list = file_list
        return file_list.files != earlier

    async def _transfer(self, download: Download, client: httpx.AsyncClient) -> None:
        assert download.file_list
        await self.reserve_space(download)
        await self.record(download, "downloading")
        folder, earlier = self.staging.folder(download.id), 0
        for file in download.file_list.files:
            progress = _FileProgress(download, earlier)
            await fetch(client, file, folder, progress, download.tell)
            earlier = progress.completed

    def _check_name(self, download: Download, file_list: FileList) -> None:
        model = self.library.models.get(download.name)
        if model is None or download.spec.adapter or not file_list.files:
            return
        suffixes = {file.name.lower().rpartition(".")[2] for file in file_list.files}
        named = next((name for name in WEIGHT_FORMATS if name in suffixes), "gguf")
        coming = "safetensors" if download.spec.precision else named
        if any(not file.problem and file.info.format == coming for file in model.files):
            raise name_taken(model.name, "another model")

    def _adapted(self, download: Download) -> list[ModelInfo] | None:
        if not download.spec.adapter:
            return None
        return [file.info for file in self.library.resolve(download.name).files]


def described(prepared: inspector.Prepared, file_list: FileList) -> ModelInfo:
    """What inspecting the files found, with what only their source tells."""
    info, kept = prepared.info, (prepared.weights, *prepared.companions)
    whole = (file for file in file_list.files if file.name in kept and file.name.endswith(".gguf"))
    return replace(
        info,
        context_limit=info.context_limit or file_list.context_limit,
        defaults=info.defaults | file_list.defaults,
        license=file_list.license or info.license,
        digests={file.name: file.sha256 for file in whole if file.sha256},
    )


def check_kind(info: ModelInfo, adapted: list[ModelInfo] | None) -> None:
    """`adapted` is given if the file is meant as an adapter: the files of the model it is for."""
    if info.kind == "projector":
        raise BadModelError("This is a vision projector. Add the model that it belongs to.")
    if adapted is not None:
        _check_adapter(info, adapted)
    elif info.kind == "adapter":
        raise BadModelError("This is a LoRA adapter. Use: rockling adapter add MODEL FILE")


def _check_adapter(info: ModelInfo, adapted: list[ModelInfo]) -> None:
    # Nothing in an RKLLM file tells an adapter from a model, or names its architecture.
    if info.format != "rkllm" and info.kind != "adapter":
        raise InvalidRequestError("This is a whole model, not an adapter. Use `rockling import`.")
    base = next((other for other in adapted if other.format == info.format), None)
    if base is None:
        raise BadModelError(
            f"The adapter is a {info.format} file, and the model has none for it to adapt. "
            "Use an adapter in the model's own format."
        )
    if info.format == "gguf" and info.architecture != base.architecture:
        raise BadModelError(
            f"The adapter is for a {info.architecture} model, and this one is "
            f"{base.architecture}. Use one that was trained on the same base model."
        )


class _FileProgress:
    def __init__(self, download: Download, earlier: int) -> None:
        self._download = download
        self._earlier = earlier
        self._has_begun = False
        self.completed = earlier

    def __call__(self, held: int) -> None:
        meter, self.completed = self._download.meter, self._earlier + held
        if self._has_begun:
            meter.update(self.completed)
        else:  # What was on disk already, where there may be more of the later files.
            meter.skip_to(max(meter.completed, self.completed))
        self._has_begun = True
        self._download.note = None
