"""Rotary position embeddings, and the ways of stretching them over a longer context."""

import math
from typing import Annotated

import gguf
import msgspec
import numpy as np
from msgspec import Meta, field

from appliance.models.convert.shards import Floats

_LARGEST_COUNT = 2**31 - 1

Count = Annotated[int, Meta(ge=1, le=_LARGEST_COUNT)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]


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

    def reach(self, stated_context: int) -> int:
        if self.kind != "yarn":
            return stated_context
        return min(max(stated_context, int(self.trained_context * self.factor)), _LARGEST_COUNT)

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
