"""Models from Ollama's registry, and from others that speak its protocol."""

from appliance.core.errors import BadModelError, ModelNotFoundError, SourceError
from appliance.core.units import format_size
from appliance.models.ollama.definition import sha256_in
from appliance.models.ollama.manifest import PATCHED_BY_OLLAMA, Layer, Manifest, load_advice
from appliance.models.sources.address import RegistrySource
from appliance.models.sources.file_list import FileList, Machine, RemoteFile
from appliance.models.sources.http import Reader, already_found
from appliance.models.sources.variants import memory_note

_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


async def resolve_registry(source: RegistrySource, reader: Reader, machine: Machine) -> FileList:
    root = f"{source.registry}/v2/{source.repository}"
    title = f"{source.repository.removeprefix('library/')}:{source.tag}"
    try:
        manifest, _ = await reader.json(
            f"{root}/manifests/{source.tag}", title, Manifest, _MANIFEST_TYPE
        )
    except ModelNotFoundError:
        raise ModelNotFoundError(
            f"{source.registry.partition('://')[2]} does not have {title}. Check the name and "
            "the tag; a model on Hugging Face is written user/repository."
        ) from None
    if not manifest.files or manifest.of_kind("adapter"):
        raise BadModelError(
            f"{title} is not a single GGUF model: it runs in Ollama's cloud or needs Ollama to "
            "assemble it. Pull a GGUF build from Hugging Face instead."
        )
    files = [
        RemoteFile(name, f"{root}/blobs/{layer.digest}", layer.size, sha256_in(layer.digest))
        for name, layer in manifest.files.items()
    ]
    size, family = manifest.files["model.gguf"].size, source.repository.partition("/")[2]
    reason = f"Chose the GGUF file of {title} ({format_size(size)}), its only build."
    reason += memory_note(title, size, machine, asked_for=True)
    contents = {layer: await _read(reader, root, layer, title) for layer in manifest.texts}
    definition, notices = manifest.definition(contents)
    if family in PATCHED_BY_OLLAMA:
        notices.append(load_advice(family))
    return FileList(
        files,
        " ".join([reason, *notices]),
        load_advice=load_advice(family),
        defaults={name: it for name, it in definition.settings().items() if it is not None},
        license=definition.license_text,
    )


async def _read(reader: Reader, root: str, layer: Layer, title: str) -> bytes:
    subject = f"the settings of {title}"
    with already_found():
        content = await reader.content(f"{root}/blobs/{layer.digest}", subject)
    if not layer.matches(content):
        raise SourceError(f"What arrived as {subject} does not match its checksum. Pull again.")
    return content
