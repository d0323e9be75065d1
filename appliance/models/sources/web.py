"""A model at a plain HTTP address."""

from urllib.parse import quote

import httpx

from appliance.core.errors import BadModelError
from appliance.core.units import format_size
from appliance.models.formats.filenames import all_parts
from appliance.models.sources import urls
from appliance.models.sources.address import WebSource
from appliance.models.sources.client import Keyring
from appliance.models.sources.file_list import FileList, Machine, RemoteFile, safe_name
from appliance.models.sources.http import Reader, content_length
from appliance.models.sources.variants import memory_note


async def resolve_web(
    source: WebSource, reader: Reader, keyring: Keyring, machine: Machine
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
