"""What can be learnt about an RKLLM file, whose metadata only the NPU runtime can read.

The rest comes from its name, and from the base model's small files that are kept beside it.
"""

import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from appliance.core.errors import BadModelError
from appliance.core.units import MB
from appliance.engines.model_info import Kind, ModelInfo
from appliance.models.convert.checkpoint import read_optional_json
from appliance.models.formats.filenames import quant_in, soc_in
from appliance.models.formats.tokenizer import with_tokenizer

_FOOTER = re.compile(rb"rkllm-toolkit version: (\d+\.\d+\.\d+\w*)\Z")
# Without a tokenizer, the runtime wraps all that it gets as one user turn.
_TRANSCRIPT = (
    "{% if messages | length == 1 %}{{ messages[0].content }}{% else %}"
    "{% for message in messages %}"
    "{{ message.role | capitalize }}: {{ message.content }}{{ '\\n\\n' if not loop.last }}"
    "{% endfor %}{% endif %}"
)
# How control tokens begin in the families that the runtime supports.
_LIKELY_CONTROLS = ("<|", "<\uff5c", "<start_of_", "<end_of_", "<s>", "</s>", "<bos>", "<eos>")

_Size = Annotated[int, Meta(ge=0, lt=2**20)] | None


class _Shape(Struct):
    model_type: str | None = None
    hidden_size: _Size = None
    num_hidden_layers: _Size = None
    num_attention_heads: _Size = None
    num_key_value_heads: _Size = None
    head_dim: _Size = None
    # Where vision models describe their language part.
    text_config: "_Shape | None" = None
    llm_config: "_Shape | None" = None

    @property
    def kv_per_token(self) -> int:
        heads = self.num_attention_heads or 0
        width = self.head_dim or ((self.hidden_size or 0) // heads if heads else 0)
        return 2 * (self.num_hidden_layers or 0) * (self.num_key_value_heads or heads) * width


def inspect_rkllm(path: Path) -> ModelInfo:
    if path.stat().st_size < MB:
        raise BadModelError(f"{path.name} is truncated. Copy or download it again.")
    config = read_optional_json(path.with_name("config.json"), _Shape)
    shape = config.text_config or config.llm_config or config
    info = ModelInfo(
        format="rkllm",
        kind=_kind(path.name.lower()),
        architecture=config.model_type and config.model_type[:64],
        quant=quant_in(path.name),
        dimensions=shape.hidden_size,
        kv_per_token=shape.kv_per_token,
        soc=soc_in(path.name),
        toolkit=_toolkit(path),
    )
    if path.with_name("tokenizer.json").exists():
        return with_tokenizer(info, path.parent)
    return replace(info, template=_TRANSCRIPT, control_tokens=_LIKELY_CONTROLS)


def _kind(name: str) -> Kind:
    return "reranking" if "rerank" in name else "embedding" if "embed" in name else "chat"


def _toolkit(path: Path) -> str | None:
    with path.open("rb") as file:
        file.seek(-64, os.SEEK_END)
        footer = _FOOTER.search(file.read())
    return footer[1].decode() if footer else None
