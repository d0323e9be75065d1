"""How a model's outputs become one vector or score, as sentence-transformers' files describe it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from gguf import PoolingType

from appliance.core.errors import BadModelError
from appliance.models.convert.architectures import PULL_A_GGUF, Architecture
from appliance.models.convert.checkpoint import FETCH_AGAIN, Count, read_json, read_optional_json
from appliance.models.formats.filenames import POOLING_FILE

# Vectors always leave at unit length, so dividing by the root of the length changes nothing.
_MODES = {
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "mean_sqrt_len_tokens": PoolingType.MEAN,
    "lasttoken": PoolingType.LAST,
}
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")


class _Module(msgspec.Struct):
    type: str


class _Reading(msgspec.Struct):
    max_seq_length: Count | None = None
    do_lower_case: bool = False


class _TokenizerLimit(msgspec.Struct):
    model_max_length: float | None = None  # 1e30 where there is none.


@dataclass(frozen=True)
class Pooling:
    kind: PoolingType
    # The tokens that it was trained to read, which may be fewer than it has positions for.
    window: int | None
    lowercases: bool


def read_pooling(
    folder: Path, architecture: Architecture, config: dict[str, Any]
) -> Pooling | None:
    """None for a model that writes text."""
    modules = _modules(folder / "modules.json")
    if architecture.scores:
        _require_one_label(config)
        kind = PoolingType.RANK
    elif "Pooling" in modules or (folder / POOLING_FILE).exists():
        kind = _mode(folder / POOLING_FILE)
    elif architecture.encoder:
        kind = PoolingType.MEAN  # What sentence-transformers does with a bare model.
    else:
        return None
    reading = read_optional_json(folder / "sentence_bert_config.json", _Reading)
    limit = read_optional_json(folder / "tokenizer_config.json", _TokenizerLimit).model_max_length
    window = reading.max_seq_length or (int(limit) if limit and 1 <= limit < 2**31 else None)
    return Pooling(kind, window, reading.do_lower_case)


def _modules(path: Path) -> list[str]:
    listed = read_json(path, list[_Module]) if path.exists() else []
    for module in listed:
        package, _, name = module.type.rpartition(".")
        if not package.startswith("sentence_transformers.") or name not in _KNOWN_MODULES:
            raise BadModelError(
                f"modules.json lists {module.type[:100]}, and only sentence-transformers' own "
                f"{', '.join(_KNOWN_MODULES)} can be converted. {PULL_A_GGUF}"
            )
    return [module.type.rpartition(".")[2] for module in listed]


def _mode(path: Path) -> PoolingType:
    if not path.exists():
        raise BadModelError(f"The checkpoint has no 1_Pooling/config.json. {FETCH_AGAIN}")
    settings = read_json(path, dict[str, Any])
    # Older files have a flag for each mode, and newer ones name the mode or modes.
    flag = "pooling_mode_"
    flagged = [
        key.removeprefix(flag) for key, on in settings.items() if key.startswith(flag) and on
    ]
    named = settings.get("pooling_mode") or flagged
    mode = " and ".join(map(str, named)) if isinstance(named, list) else str(named)
    if mode not in _MODES:
        raise BadModelError(
            f"The checkpoint pools by {mode[:100] or 'no stated mode'}, and only the mean, the "
            f"first token or the last token can be converted. {PULL_A_GGUF}"
        )
    return _MODES[mode]


def _require_one_label(config: dict[str, Any]) -> None:
    labels = config.get("id2label")
    count = len(labels) if isinstance(labels, dict) else config.get("num_labels", 2)
    if count != 1:
        raise BadModelError(
            f"This model sorts text into {count!s:.20} classes, and a reranker gives one score. "
            "Pull a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2."
        )
