"""A model's sizes and rotary embeddings, from config.json to GGUF metadata."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import gguf
import msgspec
import numpy as np
from msgspec import Meta, field

from appliance.core.errors import BadModelError
from appliance.models.convert.architectures import PULL_A_GGUF, Architecture
from appliance.models.convert.checkpoint import LARGEST_COUNT, Count, Floats, damaged
from appliance.models.convert.pooling import Pooling

Positive = Annotated[float, Meta(gt=0, le=1e30)]

_MOST_LAYERS = 512  # llama.cpp's own limit


class Rope(msgspec.Struct, frozen=True, kw_only=True):
    kind: str = field(name="rope_type", default="default")
    base: Positive = field(name="rope_theta", default=10_000)
    trained_context: Count = field(name="original_max_position_embeddings")
    factor: Positive = 1
    partial_rotary_factor: Annotated[float, Meta(gt=0, le=1)] = 1
    # llama3
    low_freq_factor: Positive = 1
    high_freq_factor: Positive = 4
    # yarn
    attention_factor: Positive | None = None
    mscale_all_dim: float = 0
    beta_fast: float = 32
    beta_slow: float = 1
    truncate: bool = True

    def unsupported(self, architecture: str) -> str | None:
        """The first thing here that llama.cpp would compute differently."""
        # Dynamic scaling starts only beyond the stated context.
        kinds = ["default", "dynamic", "linear", "yarn"]
        if architecture == "llama":
            kinds.append("llama3")
        if self.kind not in kinds:
            return f"rope scaling of type {self.kind:.40}"
        ramp = (self.beta_fast, self.beta_slow, self.truncate, self.mscale_all_dim)
        if self.kind == "yarn" and (ramp != (32, 1, True, 0) or self.factor < 1):
            return "yarn scaling with unusual settings"
        return None

    def describe(self, writer: gguf.GGUFWriter, rotated: int) -> None:
        writer.add_rope_dimension_count(rotated)
        writer.add_rope_freq_base(self.base)
        if self.kind in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(self.kind))
            writer.add_rope_scaling_factor(self.factor)
        if self.kind == "yarn":
            writer.add_rope_scaling_orig_ctx_len(self.trained_context)
            if self.attention_factor:  # llama.cpp multiplies it by YaRN's usual one.
                usual = 1 + 0.1 * math.log(self.factor)
                writer.add_rope_scaling_attn_factors(self.attention_factor / usual)

    def llama3_divisors(self, head: int) -> Floats:
        """What each frequency is divided by: slow ones by `factor`, fast ones by 1."""
        frequencies = self.base ** (-np.arange(0, head, 2) / head)
        turns = self.trained_context * frequencies / math.tau
        band = [self.low_freq_factor, self.high_freq_factor]
        return (1 / np.interp(turns, band, [1 / self.factor, 1])).astype(np.float32)


class Hyperparameters(msgspec.Struct, frozen=True, kw_only=True):
    vocabulary: Count = field(name="vocab_size")
    width: Count = field(name="hidden_size")
    layers: Annotated[int, Meta(ge=1, le=_MOST_LAYERS)] = field(name="num_hidden_layers")
    heads: Count = field(name="num_attention_heads")
    max_position_embeddings: Count
    intermediate_size: Count | None = None
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    rotary_dim: Count | None = None
    norm_epsilon: Positive = field(name="rms_norm_eps", default=1e-6)
    tie_word_embeddings: bool = False
    sliding_window: Count | None = None
    use_sliding_window: bool = True
    rope: Rope
    types: Count = field(name="type_vocab_size", default=2)
    scores: ClassVar[int] = 1
    pooling: Pooling | None

    @property
    def hidden(self) -> int:
        return self.intermediate_size or 4 * self.width

    @property
    def head(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def rotated(self) -> int:
        """How many of a head's rows."""
        return self.rotary_dim or int(self.head * self.rope.partial_rotary_factor)

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.heads

    @property
    def queries(self) -> int:
        return self.heads * self.head

    @property
    def keys(self) -> int:
        return self.kv_heads * self.head

    @property
    def qkv(self) -> int:
        return self.queries + 2 * self.keys

    @property
    def context(self) -> int:
        context, rope = self.max_position_embeddings, self.rope
        if rope.kind == "yarn":
            context = min(max(context, int(rope.trained_context * rope.factor)), LARGEST_COUNT)
        if self.pooling and self.pooling.window:
            context = min(context, self.pooling.window)
        # llama.cpp slides no window for these architectures, so it is right only inside one.
        if self.use_sliding_window and self.sliding_window:
            return min(context, self.sliding_window)
        return context

    def describe(self, writer: gguf.GGUFWriter, architecture: Architecture) -> None:
        writer.add_vocab_size(self.vocabulary)
        writer.add_context_length(self.context)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.hidden)
        writer.add_block_count(self.layers)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head)
        writer.add_value_length(self.head)
        if architecture.rms_norm:
            writer.add_layer_norm_rms_eps(self.norm_epsilon)
        else:
            writer.add_layer_norm_eps(self.norm_epsilon)
        if architecture.rotary:
            self.rope.describe(writer, self.rotated)
        if architecture.encoder:
            writer.add_causal_attention(False)
            writer.add_token_type_count(self.types)
        if self.pooling:
            writer.add_pooling_type(self.pooling.kind)


def read_hyperparameters(
    config: Mapping[str, Any], architecture: Architecture, pooling: Pooling | None
) -> Hyperparameters:
    given = {architecture.config_keys.get(key, key): it for key, it in _stated(config).items()}
    values = {**architecture.defaults, **given}
    values |= {"rope": _rope_values(values), "pooling": pooling}
    try:
        sizes = msgspec.convert(values, Hyperparameters)
    except msgspec.ValidationError as error:
        reason = str(error)
        for own, common in architecture.config_keys.items():
            reason = reason.replace(common, own)
        raise damaged("config.json", reason) from error
    if sizes.heads % sizes.kv_heads or not sizes.head or (architecture.rotary and sizes.head % 2):
        raise damaged("config.json", "its attention heads do not divide the model evenly")
    feature = sizes.rope.unsupported(architecture.name)
    if sizes.rotated != sizes.head and not architecture.partly_rotary:
        feature = "a partial_rotary_factor"
    elif architecture.rotary and (sizes.rotated % 2 or not 0 < sizes.rotated <= sizes.head):
        raise damaged("config.json", "the rotated part of a head is odd, or larger than the head")
    if feature:
        raise BadModelError(
            f"The checkpoint uses {feature}, which cannot be converted. {PULL_A_GGUF}"
        )
    return sizes


def _stated(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _rope_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """Newer configs keep these in `rope_parameters`; older ones spread them over two levels."""
    nested = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(nested, dict):
        raise damaged("config.json", "its rope settings are not an object")
    fallbacks = {
        "rope_type": nested.get("type"),
        "original_max_position_embeddings": config.get("max_position_embeddings"),
    }
    return _stated(fallbacks) | dict(config) | _stated(nested)
