"""A model's sizes, from config.json or an .flm file's copy of it, and what follows from them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from appliance.core.errors import BadModelError

# Compared with llama.cpp's results.
CHECKED_TYPES = ("llama", "qwen2", "qwen3")
MODEL_TYPES = (
    *CHECKED_TYPES,
    *("chatglm", "deepseek_v2", "internlm2", "minicpm", "phi3", "qwen2_moe", "qwen3_moe"),
)
_PAGED_TYPES = ("qwen2", "qwen3")
_OTHER_NAMES = {
    "num_layers": "num_hidden_layers",
    "padded_vocab_size": "vocab_size",
    "seq_length": "max_position_embeddings",
    "ffn_hidden_size": "intermediate_size",
    "multi_query_group_num": "num_key_value_heads",
}

_Size = Annotated[int, Meta(ge=1, lt=2**24)]


class Shape(msgspec.Struct, frozen=True):
    model_type: Annotated[str, Meta(max_length=64)]
    vocab_size: _Size
    hidden_size: _Size
    num_hidden_layers: _Size
    num_attention_heads: _Size
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    intermediate_size: _Size | None = None
    moe_intermediate_size: _Size | None = None
    max_position_embeddings: _Size | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any], file_name: str) -> "Shape":
        stated = {key: value for key, value in config.items() if value not in (None, "None")}
        renamed = {new: stated[old] for old, new in _OTHER_NAMES.items() if old in stated}
        try:
            return msgspec.convert(renamed | stated, cls, strict=False)
        except msgspec.ValidationError as error:
            raise BadModelError(
                f"{file_name} does not describe a language model ({error}). "
                "Copy or download it again."
            ) from None

    @property
    def head(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def kv_per_token(self) -> int:
        heads = self.num_key_value_heads or self.num_attention_heads
        return 2 * self.num_hidden_layers * heads * self.head

    @property
    def int4_group(self) -> int:
        """A group that does not divide a matrix's rows turns the model's text into gibberish."""
        widths = (self.hidden_size, self.intermediate_size, self.moe_intermediate_size)
        return math.gcd(128, self.num_attention_heads * self.head, *filter(None, widths))

    @property
    def batches(self) -> bool:
        """In a batch, fastllm's Llama scales attention as if each head were 128 wide."""
        return self.model_type in _PAGED_TYPES or (self.model_type, self.head) == ("llama", 128)


def pages(model_type: str | None) -> bool:
    """Whether fastllm's newer scheduler runs it, which reuses prefixes and batches logits."""
    return model_type in _PAGED_TYPES
