"""From a source to the files to download. No weights move here."""

from collections.abc import Callable
from urllib.parse import quote

import httpx
from msgspec.structs import replace

from appliance.core.errors import BadModelError, UnsupportedError
from appliance.core.units import format_size
from appliance.models.formats.filenames import all_parts
from appliance.models.sources import address, urls
from appliance.models.sources.client import Keyring
from appliance.models.sources.file_list import FileList, Machine, RemoteFile, safe_name
from appliance.models.sources.http import Reader, RetryPolicy, already_found, content_length
from appliance.models.sources.hub import resolve_hub
from appliance.models.sources.registry import resolve_registry
from appliance.models.sources.speech import require_engine
from appliance.models.sources.variants import memory_note


async def resolve(
    source: address.Source,
    client: httpx.AsyncClient,
    machine: Machine,
    policy: RetryPolicy,
    on_retry: Callable[[str], None] | None = None,
) -> FileList:
    """`client` comes from `make_client`, and the same one should fetch the files."""
    reader = Reader(client, policy, on_retry)
    if isinstance(source, address.CatalogueSource):
        return await _resolve_catalogue(source, reader, machine)
    if isinstance(source, address.HubSource):
        return await resolve_hub(source, reader, machine)
    if isinstance(source, address.RegistrySource):
        return await resolve_registry(source, reader, machine)
    assert isinstance(source, address.WebSource) and isinstance(client.auth, Keyring)
    return await _resolve_web(source, reader, client.auth, machine)


async def _resolve_catalogue(
    source: address.CatalogueSource, reader: Reader, machine: Machine
) -> FileList:
    if source.entry.kind == "transcription":
        require_engine(machine)
    if not (build := source.entry.build_for(machine, source.quant)):
        raise UnsupportedError(
            f"No engine here can run {source.entry.name}. `rockling engine list` says why."
        )
    # Refuses a model that is hopelessly large, before the network is asked.
    memory_note(source.entry.name, build.size, machine, asked_for=bool(source.quant))
    # Publishers differ in how they name NPU files, so those are chosen by SoC alone.
    quant = source.quant or (build.quant if build.format == "gguf" else None)
    origin = address.HubSource(source.key, source.name, quant, build.repository)
    with already_found():
        file_list = await resolve_hub(origin, reader, machine, build.base_model)
    reason = f"The catalogue points to {build.repository}. {file_list.reason}"
    return replace(file_list, reason=reason)


async def _resolve_web(
    source: address.WebSource, reader: Reader, keyring: Keyring, machine: Machine
) -> FileList:
    name = safe_name(["model", *urls.segments(source.url)][-1])
    if name.lower().endswith(".safetensors"):
        raise BadModelError(
            f"{name} cannot be converted without its config.json and tokenizer. Pull its "
            "Hugging Face repository, or download the folder and use `rockling import`."
        )
    files = []
    for part in all_parts(name):
        url = keyring.keep(source.url if part == name else _beside(source.url, part))
        response = await reader.peek(url, part)
        if response.headers.get("Content-Type", "").lower().startswith("text/html"):
            raise BadModelError(
                f"{url} is a web page, not a model. Copy the address of its download link."
            )
        files.append(RemoteFile(part, url, content_length(response), None))
    size = sum(file.size or 0 for file in files)
    what = name if len(files) == 1 else f"all {len(files)} parts of {name}"
    reason = f"Chose {what} ({format_size(size) if size else 'size unknown'}), as asked."
    return FileList(files, reason + memory_note(name, size, machine, asked_for=True))


def _beside(url: httpx.URL, name: str) -> httpx.URL:
    return url.join(f"./{quote(name)}").copy_with(query=url.query or None)
