"""Models from Ollama's registry, and from others that speak its protocol."""

from typing import Annotated

import msgspec

from appliance.core.errors import BadModelError, ModelNotFoundError
from appliance.core.units import format_size
from appliance.models.sources.address import RegistrySource
from appliance.models.sources.file_list import FileList, Machine, RemoteFile
from appliance.models.sources.http import Reader
from appliance.models.sources.variants import memory_note

_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"

# Families that Ollama patches as it loads them, each with a stock build where one is known.
_PATCHED_BY_OLLAMA: dict[str, str | None] = {
    "gemma3": "ggml-org/gemma-3-4b-it-GGUF",
    "gemma4": "ggml-org/gemma-4-E2B-it-GGUF",
    "gemma3n": "unsloth/gemma-3n-E4B-it-GGUF",
    "embeddinggemma": "ggml-org/embeddinggemma-300M-GGUF",
    "gpt-oss": "ggml-org/gpt-oss-20b-GGUF",
    "lfm2": "LiquidAI/LFM2-8B-A1B-GGUF",
    "qwen2.5vl": "ggml-org/Qwen2.5-VL-3B-Instruct-GGUF",
    "qwen3-vl": "Qwen/Qwen3-VL-2B-Instruct-GGUF",
    "qwen3.5": "unsloth/Qwen3.5-2B-GGUF",
    "deepseek-ocr": None,
    "glm-ocr": None,
    "llama4": None,
    "ministral-3": None,
    "olmo-3": None,
    "qwen3-next": None,
    "snowflake-arctic-embed2": None,
}


class _Layer(msgspec.Struct, rename="camel"):
    media_type: str
    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]


class _Manifest(msgspec.Struct):
    layers: list[_Layer] | None = None


async def resolve_registry(source: RegistrySource, reader: Reader, machine: Machine) -> FileList:
    root = f"{source.registry}/v2/{source.repository}"
    title = f"{source.repository.removeprefix('library/')}:{source.tag}"
    try:
        manifest, _ = await reader.json(
            f"{root}/manifests/{source.tag}", title, _Manifest, _MANIFEST_TYPE
        )
    except ModelNotFoundError:
        raise ModelNotFoundError(
            f"{source.registry.partition('://')[2]} does not have {title}. Check the name and "
            "the tag; a model on Hugging Face is written user/repository."
        ) from None

    def layers(kind: str) -> list[_Layer]:
        media_type = f"application/vnd.ollama.image.{kind}"
        return [layer for layer in manifest.layers or [] if layer.media_type == media_type]

    def file(name: str, layer: _Layer) -> RemoteFile:
        sha256 = layer.digest.removeprefix("sha256:")
        return RemoteFile(name, f"{root}/blobs/{layer.digest}", layer.size, sha256)

    models = layers("model")
    if len(models) != 1 or layers("adapter"):
        raise BadModelError(
            f"{title} is not a single GGUF model: it runs in Ollama's cloud or needs Ollama to "
            "assemble it. Pull a GGUF build from Hugging Face instead."
        )
    files = [file("model.gguf", models[0])]
    files += [file("mmproj.gguf", layer) for layer in layers("projector")[:1]]
    reason = f"Chose the GGUF file of {title} ({format_size(models[0].size)}), its only build."
    reason += memory_note(title, models[0].size, machine, asked_for=True)
    family = source.repository.partition("/")[2]
    remedy = f"Pull a GGUF build of {family} from Hugging Face instead"
    if family not in _PATCHED_BY_OLLAMA:
        return FileList(files, reason, load_advice=f"Some files load only in Ollama. {remedy}.")
    if equivalent := _PATCHED_BY_OLLAMA[family]:
        remedy += f", such as {equivalent}"
    advice = f"Ollama's builds of {family} may load only in Ollama. {remedy}."
    return FileList(files, f"{reason} {advice}", load_advice=advice)
