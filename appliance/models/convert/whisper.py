"""A Whisper checkpoint in, a CTranslate2 model with 8-bit weights out."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from appliance.engines.speech import runtime
from appliance.models import disk
from appliance.models.convert.checkpoint import (
    FLOAT_TYPES,
    damaged,
    read_json,
    read_optional_json,
    stored_tensors,
)
from appliance.models.formats.filenames import WHISPER_WEIGHTS

_Few = Annotated[int, Meta(ge=1, le=128)]


class _Config(Struct):
    encoder_layers: _Few
    encoder_attention_heads: _Few
    decoder_layers: _Few
    decoder_attention_heads: _Few


class _Generation(Struct):
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    lang_to_id: dict[str, int] = {}
    alignment_heads: list[tuple[int, int]] = []


class _AddedToken(Struct):
    id: int
    content: str


class _Pieces(Struct):
    vocab: dict[str, int]


class _Tokenizer(Struct):
    model: _Pieces
    added_tokens: list[_AddedToken]


def convert(folder: Path, scratch: Path, progress: Callable[[float], None]) -> Path:
    """In place. config.json keeps its own keys, so a conversion that was cut off can be redone."""
    runtime.require()
    runtime.activate(runtime.folder())
    from ctranslate2.specs import WhisperSpec

    config = read_json(folder / "config.json", _Config)
    generation = read_optional_json(folder / "generation_config.json", _Generation)
    weights = _Weights(folder, progress)
    disk.require_room(scratch, weights.count, "Converting")
    spec = WhisperSpec(
        config.encoder_layers,
        config.encoder_attention_heads,
        config.decoder_layers,
        config.decoder_attention_heads,
    )
    spec.config.suppress_ids = generation.suppress_tokens
    spec.config.suppress_ids_begin = generation.begin_suppress_tokens
    spec.config.lang_ids = sorted(generation.lang_to_id.values())
    # Those that follow the sound in time. Unless it is known, any of the last layer's may.
    spec.config.alignment_heads = generation.alignment_heads or [
        (config.decoder_layers - 1, head) for head in range(config.decoder_attention_heads)
    ]
    try:
        _fill(spec, weights)
        spec.register_vocabulary(_tokens(folder, spec.get_vocabulary_size()))
        spec.validate()
        spec.optimize("int8_float32")
    except ValueError as error:
        raise damaged("The checkpoint", error) from None
    spec.save(str(scratch))
    merged = read_json(folder / "config.json", dict[str, Any]) | spec.config.to_dict()
    (scratch / "config.json").write_text(json.dumps(merged))
    for file in scratch.iterdir():
        file.replace(folder / file.name)
    return folder / WHISPER_WEIGHTS


class _Weights:
    def __init__(self, folder: Path, progress: Callable[[float], None]) -> None:
        self._stored = {n.removeprefix("model."): it for n, it in stored_tensors(folder).items()}
        self._progress = progress
        self._read = 0
        self.count = sum(int(np.prod(it.shape)) for it in self._stored.values())

    def __getitem__(self, name: str) -> NDArray[Any]:
        tensor = self._stored.get(name)
        if not tensor or tensor.dtype not in FLOAT_TYPES or not tensor.shape:
            raise ValueError(f"it lacks the weights {name}")
        values = tensor.read(0, tensor.shape[0])
        self._read += values.size
        self._progress(min(1, self._read / self.count))
        return values.astype(np.float16) if tensor.dtype == "F16" else values

    def linear(self, spec: Any, *names: str) -> None:
        """Projections of the same input are joined. That for keys has no bias."""
        weights = [self[f"{name}.weight"] for name in names]
        biases = [
            np.zeros(len(weight), weight.dtype) if name.endswith("k_proj") else self[f"{name}.bias"]
            for name, weight in zip(names, weights, strict=True)
        ]
        spec.weight, spec.bias = np.concatenate(weights), np.concatenate(biases)

    def norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self[f"{name}.weight"], self[f"{name}.bias"]

    def attention(self, spec: Any, name: str, *groups: str) -> None:
        """Each group has the letters of the projections that are joined."""
        for linear, group in zip(spec.linear, [*groups, ["out"]], strict=True):
            self.linear(linear, *(f"{name}.{part}_proj" for part in group))
        self.norm(spec.layer_norm, f"{name}_layer_norm")


def _fill(spec: Any, weights: _Weights) -> None:
    weights.linear(spec.encoder.conv1, "encoder.conv1")
    weights.linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = weights["decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight
    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        weights.norm(stack.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{side}.layers.{number}"
            weights.attention(layer.self_attention, f"{name}.self_attn", "qkv")
            if side == "decoder":
                weights.attention(layer.attention, f"{name}.encoder_attn", "q", "kv")
            weights.linear(layer.ffn.linear_0, f"{name}.fc1")
            weights.linear(layer.ffn.linear_1, f"{name}.fc2")
            weights.norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")


def _tokens(folder: Path, count: int) -> list[str]:
    """Older tokenizers leave out the timestamps, which come last."""
    tokenizer = read_json(folder / "tokenizer.json", _Tokenizer)
    known = {number: text for text, number in tokenizer.model.vocab.items()}
    known |= {token.id: token.content for token in tokenizer.added_tokens}
    return [known.get(it, f"<|{(it - len(known)) * 0.02:.2f}|>") for it in range(count)]
