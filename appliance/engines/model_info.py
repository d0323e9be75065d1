"""What inspecting a file found. Stored, so that nothing has to open the file again."""

from typing import Any, Literal

from msgspec import Struct

Kind = Literal[
    "chat",
    "completion",
    "embedding",
    "reranking",
    "transcription",
    "speech",
    "adapter",
    "projector",
]
# Of the companions that let a model see images.
VISION_SUFFIXES = (".gguf", ".rknn")


class ModelInfo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: str
    # Why the file cannot be used, and what to do about it.
    problem: str | None = None
    kind: Kind | None = None
    architecture: str | None = None
    quant: str | None = None
    parameters: int | None = None
    context_limit: int | None = None
    # The width of its vectors, and whether it has the tokens to fill in the middle.
    dimensions: int | None = None
    infills: bool = False
    # Whether fastllm can run several of its replies together.
    batches: bool = False
    # What an NPU file's name and footer say that it was built for, and with.
    soc: str | None = None
    toolkit: str | None = None
    # What a speech model hears or speaks, such as en or en-GB, and whether it can give English.
    languages: tuple[str, ...] = ()
    translates: bool = False
    # Of a voice that has several.
    speakers: tuple[str, ...] = ()

    # The sizes that memory use depends on, in numbers held.
    kv_per_token: int = 0
    state_per_sequence: int = 0
    activations_per_token: int = 0
    heads: int = 0
    layers: int = 0
    vocabulary: int = 0
    # The size of the projector or encoder that came with it.
    vision_bytes: int = 0

    # The settings that its publisher recommends, which a model starts with.
    defaults: dict[str, Any] = {}
    license: str = ""
    # The SHA-256 of it and its companions, by name, for GGUF files that came with one.
    digests: dict[str, str] = {}

    template: str | None = None
    bos: str = ""
    eos: str = ""
    control_tokens: tuple[str, ...] = ()
    # In characters. It tells that a text cannot fit without tokenising it.
    longest_token: int = 256
