"""What a GGUF file's header says about its model."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.engines.model_info import Kind, ModelInfo
from appliance.engines.tokenization import LOOKS_LIKE_CONTROL
from appliance.models.formats.filenames import parts_of
from appliance.models.formats.gguf_header import Header, quant_name, read_header
from appliance.models.formats.registry import sniff, wrong_format
from appliance.models.prompt_formats import prompt_format
from appliance.settings.declarations import apply_changes
from appliance.settings.model import Sampling

_UNKNOWN, _CONTROL = 2, 3
# For the prefix, the suffix and the middle: the keys that llama.cpp reads, or the tokens it knows.
_INFILL_MARKERS = (
    (
        ("fim_pre", "prefix"),
        "<|fim_prefix|> <fim-prefix> <fim_prefix> <\uff5cfim▁begin\uff5c> <PRE> ▁<PRE> "
        "<|code_prefix|> <|prefix|> <|plamo:fim_prefix|>",
    ),
    (
        ("fim_suf", "suffix"),
        "<|fim_suffix|> <fim-suffix> <fim_suffix> <\uff5cfim▁hole\uff5c> <SUF> ▁<SUF> "
        "<|code_suffix|> <|suffix|> <|plamo:fim_suffix|>",
    ),
    (
        ("fim_mid", "middle"),
        "<|fim_middle|> <fim-middle> <fim_middle> <\uff5cfim▁end\uff5c> <MID> ▁<MID> "
        "<|code_middle|> <|middle|> <|plamo:fim_middle|>",
    ),
)
# These read a whole text at once, and keep no KV cache.
_ENCODER = re.compile(r"bert|gemma-embedding|t5encoder")
_POOLS_TO_RANK = 4
# The keys under general.sampling that are settings here, with the settings' names.
_SAMPLING = {
    **{name: name for name in ("top_k", "top_p", "min_p")},
    **{name: name for name in ("mirostat", "mirostat_tau", "mirostat_eta")},
    "temp": "temperature",
    "penalty_last_n": "repeat_last_n",
    "penalty_repeat": "repeat_penalty",
}


def _read_part(path: Path) -> Header:
    if not path.exists():
        raise BadModelError(f"The model is split, and {path.name} is missing. Add all its parts.")
    if (found := sniff(path)) != "gguf":
        raise wrong_format(path, found)
    return read_header(path)


class _Metadata:
    """Typed access to values that may be of any type."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.architecture = self.text("general.architecture")[:64]

    def text(self, key: str) -> str:
        value = self.values.get(key)
        return value if isinstance(value, str) else ""

    def items(self, key: str, kind: type) -> list[Any]:
        value = self.values.get(key, [])
        listed = value if isinstance(value, list) else [value]
        return listed if all(type(item) is kind for item in listed) else []

    def sizes(self, key: str) -> list[int]:
        """One number, or one for each layer."""
        return [n for n in self.items(f"{self.architecture}.{key}", int) if 0 <= n < 2**24]

    def size(self, key: str) -> int:
        return max(self.sizes(key), default=0)


def inspect_gguf(path: Path) -> ModelInfo:
    headers = [_read_part(part) for part in parts_of(path)]
    data = _Metadata(headers[0].metadata)
    parameters = sum(header.parameters for header in headers)
    if not parameters:
        raise BadModelError(f"{path.name} holds no weights. Pull the model's own GGUF file.")
    if max(data.items("split.count", int), default=0) > len(headers):
        raise BadModelError(
            f"{path.name} is one part of a split model. "
            "Add all parts under their own names, such as model-00001-of-00003.gguf."
        )
    tokens: list[str] = data.items("tokenizer.ggml.tokens", str)
    kinds = data.items("tokenizer.ggml.token_type", int)
    bos, eos = (_token(data, tokens, name) for name in ("bos", "eos"))
    controls = {t for t, kind in zip(tokens, kinds, strict=False) if kind in (_UNKNOWN, _CONTROL)}
    controls |= {bos, eos, *filter(LOOKS_LIKE_CONTROL.fullmatch, tokens)}
    template = data.text("tokenizer.chat_template") or None
    tensors = frozenset().union(*(header.tensors for header in headers))
    is_chat = prompt_format(data.architecture, template, controls).learnt
    kind = _kind(data, tensors, is_chat=is_chat)
    width = data.size("embedding_length_out") or data.size("embedding_length")
    return ModelInfo(
        format="gguf",
        kind=kind,
        architecture=data.architecture,
        quant=next(map(quant_name, data.items("general.file_type", int)), None),
        parameters=parameters,
        context_limit=data.size("context_length") or None,
        dimensions=width or None,
        infills=kind in ("chat", "completion") and _infills(data, tokens),
        kv_per_token=_kv_per_token(data),
        state_per_sequence=_state_per_sequence(data),
        activations_per_token=4
        * (data.size("embedding_length") + data.size("feed_forward_length")),
        heads=data.size("attention.head_count"),
        layers=data.size("block_count"),
        vocabulary=len(tokens),
        defaults=_sampling(data) if kind in ("chat", "completion") else {},
        license=data.text("general.license")[:1000],
        template=template,
        bos=bos,
        eos=eos,
        control_tokens=tuple(sorted(controls - {""})),
        longest_token=max(map(len, tokens), default=1),
    )


def _sampling(data: _Metadata) -> dict[str, object]:
    settings: dict[str, object] = {}
    for key, name in _SAMPLING.items():
        if isinstance(value := data.values.get(f"general.sampling.{key}"), int | float):
            with suppress(InvalidRequestError):  # Seven digits undo the rounding to 32 bits.
                settings = apply_changes([Sampling], settings, {name: f"{value:.7g}"})
    return settings


def _token(data: _Metadata, tokens: list[str], name: str) -> str:
    ids = data.items(f"tokenizer.ggml.{name}_token_id", int)
    return next((tokens[index] for index in ids if 0 <= index < len(tokens)), "")


def _infills(data: _Metadata, tokens: list[str]) -> bool:
    known = set(tokens)
    return all(
        any(_token(data, tokens, key) for key in keys) or not known.isdisjoint(spellings.split())
        for keys, spellings in _INFILL_MARKERS
    )


def _kind(data: _Metadata, tensors: frozenset[str], *, is_chat: bool) -> Kind:
    if data.text("general.type") == "adapter":
        return "adapter"
    if data.architecture == "clip":
        return "projector"
    pooling = data.size("pooling_type")
    # Many rerankers state no pooling, and are known only by their classifier.
    classifies = "cls.output.weight" in tensors or ("cls.weight" in tensors and not pooling)
    if pooling == _POOLS_TO_RANK or classifies:
        return "reranking"
    if pooling or _ENCODER.search(data.architecture) or data.architecture == "llama-embed":
        return "embedding"
    return "chat" if is_chat else "completion"


def _kv_per_token(data: _Metadata) -> int:
    heads = data.size("attention.head_count")
    if not heads or _ENCODER.search(data.architecture):
        return 0
    per_layer = data.sizes("attention.head_count_kv") or [heads]
    layers = data.size("block_count") // (data.size("full_attention_interval") or 1)
    kv_heads = sum(per_layer) if len(per_layer) > 1 else per_layer[0] * layers
    usual = data.size("embedding_length") // heads
    widths = (data.size(f"attention.{side}_length") or usual for side in ("key", "value"))
    return min(kv_heads * sum(widths), 2**48)


def _state_per_sequence(data: _Metadata) -> int:
    """What a recurrent model keeps in place of a KV cache."""
    mamba = data.size("ssm.inner_size") * (
        data.size("ssm.state_size") + data.size("ssm.conv_kernel")
    )
    rwkv = data.size("embedding_length") * data.size("wkv.head_size")
    return min(data.size("block_count") * (mamba + rwkv), 2**48)
