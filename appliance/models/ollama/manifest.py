"""A model's list of layers, as a registry serves it and as Ollama's store keeps it."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from appliance.core.errors import BadModelError
from appliance.core.units import MB, format_size
from appliance.models.ollama.definition import Definition, Digest, Turn, sha256_in

_TEXTS = ("system", "template", "params", "messages", "license")
# A model has one of each kind, and a few licences. They are all held in memory.
_MOST_TEXTS, LONGEST_TEXT = 16, 4 * MB

# Families that Ollama patches as it loads them, each with a stock build where one is known.
PATCHED_BY_OLLAMA: dict[str, str | None] = {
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


class Layer(Struct, frozen=True, rename="camel"):
    media_type: str
    digest: Digest
    size: Annotated[int, Meta(ge=0)]

    def matches(self, content: bytes) -> bool:
        found = len(content), hashlib.sha256(content).hexdigest()
        return found == (self.size, sha256_in(self.digest))


class Manifest(Struct, frozen=True):
    layers: list[Layer] | None = None

    def of_kind(self, *kinds: str) -> list[Layer]:
        media_types = [f"application/vnd.ollama.image.{kind}" for kind in kinds]
        return [layer for layer in self.layers or [] if layer.media_type in media_types]

    @property
    def files(self) -> dict[str, Layer]:
        """The weights, by the names that they get here. Empty unless they are one GGUF file."""
        if len(models := self.of_kind("model")) != 1:
            return {}
        projectors = self.of_kind("projector")
        return dict(zip(("model.gguf", "mmproj.gguf"), models + projectors, strict=False))

    @property
    def texts(self) -> list[Layer]:
        texts = self.of_kind(*_TEXTS)
        if len(texts) > _MOST_TEXTS or sum(layer.size for layer in texts) > LONGEST_TEXT:
            raise BadModelError(
                f"The model's settings and licences take more than {_MOST_TEXTS} files or "
                f"{format_size(LONGEST_TEXT)}. Get another build of it."
            )
        return texts

    def definition(self, contents: Mapping[Layer, bytes]) -> tuple[Definition, list[str]]:
        """From the contents of its `texts`, with a notice for each thing that is left out."""

        def text(kind: str) -> str:
            return "\n".join(contents[it].decode(errors="replace") for it in self.of_kind(kind))

        try:
            parameters = msgspec.json.decode(text("params") or "null", type=dict[str, Any] | None)
            messages = msgspec.json.decode(text("messages") or "null", type=list[Turn] | None)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadModelError(
                f"Its parameters or messages are damaged ({error}). Get another build of it."
            ) from None
        adapters = self.of_kind("adapter")
        return Definition(
            files={name: layer.digest for name, layer in self.files.items()},
            adapters={"adapter.gguf": adapters[0].digest} if adapters else {},
            system=text("system"),
            template=text("template"),
            parameters=parameters or {},
            messages=messages or [],
            license=text("license"),
        ).without_faults()


def load_advice(family: str) -> str:
    """What to tell the owner should the engine refuse a file from Ollama's library."""
    remedy = f"Pull a GGUF build of {family} from Hugging Face instead"
    if family not in PATCHED_BY_OLLAMA:
        return f"Some files load only in Ollama. {remedy}."
    if equivalent := PATCHED_BY_OLLAMA[family]:
        remedy += f", such as {equivalent}"
    return f"Ollama's builds of {family} may load only in Ollama. {remedy}."
