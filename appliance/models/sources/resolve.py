"""From a source to the files to download. No weights move here."""

import httpx
from msgspec.structs import replace

from appliance.core.errors import UnsupportedError
from appliance.models.sources.address import (
    CatalogueSource,
    HubSource,
    RegistrySource,
    Source,
    WebSource,
)
from appliance.models.sources.client import Keyring
from appliance.models.sources.file_list import FileList, Machine
from appliance.models.sources.http import Reader, already_found
from appliance.models.sources.hub import resolve_hub
from appliance.models.sources.registry import resolve_registry
from appliance.models.sources.retry import INTERACTIVE, RetryPolicy
from appliance.models.sources.variants import memory_note
from appliance.models.sources.web import resolve_web


async def resolve(
    source: Source, client: httpx.AsyncClient, machine: Machine, policy: RetryPolicy = INTERACTIVE
) -> FileList:
    """`client` comes from `make_client`, and the same one should fetch the files."""
    reader = Reader(client, policy)
    if isinstance(source, CatalogueSource):
        return await _resolve_catalogue(source, reader, machine)
    if isinstance(source, HubSource):
        return await resolve_hub(source, reader, machine)
    if isinstance(source, RegistrySource):
        return await resolve_registry(source, reader, machine)
    assert isinstance(source, WebSource) and isinstance(client.auth, Keyring)
    return await resolve_web(source, reader, client.auth, machine)


async def _resolve_catalogue(source: CatalogueSource, reader: Reader, machine: Machine) -> FileList:
    if not (build := source.entry.build_for(machine, source.quant)):
        raise UnsupportedError(
            f"No engine here can run {source.entry.name}. `rockling engine list` says why."
        )
    # Refuses a model that is hopelessly large, before the network is asked.
    memory_note(source.entry.name, build.size, machine, asked_for=bool(source.quant))
    # Publishers differ in how they name NPU files, so those are chosen by SoC alone.
    quant = source.quant or (build.quant if build.format == "gguf" else None)
    origin = HubSource(source.key, source.name, quant, build.repository)
    with already_found():
        file_list = await resolve_hub(origin, reader, machine, build.base_model)
    return replace(
        file_list, reason=f"The catalogue points to {build.repository}. {file_list.reason}"
    )
