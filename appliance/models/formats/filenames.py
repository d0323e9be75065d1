"""What publishers say through the names of their files."""

import re
from pathlib import Path
from posixpath import basename

from appliance.models.formats.registry import MODEL_SUFFIXES

# A checkpoint's weights, or else the list of their shards.
WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"
# What PEFT saves a LoRA adapter as.
ADAPTER_WEIGHTS, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)
# What sentence-transformers adds, and the pooling file's name once all files share a folder.
_POOLING_PATH, POOLING_FILE = "1_Pooling/config.json", "pooling.json"
EMBEDDER_FILES = ("modules.json", "sentence_bert_config.json", _POOLING_PATH)
WHISPER_WEIGHTS = "model.bin"
PARAKEET_ENCODER = re.compile(r"encoder-model(\.\w+)?\.onnx")

_OTHER_QUANTS = r"bf16|fp?16|fp?32|mxfp4(?:_moe)?|w\da\d+(?:_g\d+)?"
_TYPED_QUANT = re.compile(rf"(?:ud-)?[it]?q\d[a-z0-9_]*|{_OTHER_QUANTS}", re.ASCII)
_QUANT_IN_NAME = re.compile(
    rf"(?<![a-z0-9])((?:ud-)?[it]?q\d(?:_(?:\d|k|nl|x*[sml]))*|{_OTHER_QUANTS})(?![a-z0-9])"
)
_PART = re.compile(r"(.+)-([0-9]{5})-of-([0-9]{5})(\.\w+)")
_SOC = re.compile(r"rk3\d{3}|rv1126b")


def as_quant(text: str) -> str | None:
    """The usual spelling of a quantisation, or None if `text` is something else."""
    label = text.strip().lower()
    return re.sub(r"^fp", "f", label) if _TYPED_QUANT.fullmatch(label) else None


def quant_in(path: str) -> str | None:
    labels = _QUANT_IN_NAME.findall(path.lower())
    return as_quant(labels[-1]) if labels else None


def soc_in(path: str) -> str | None:
    socs = _SOC.findall(path.lower())
    return socs[-1] if socs else None


def flat_name(path: str) -> str:
    """A file's name in the one folder that a model arrives in, where config.json is taken."""
    return POOLING_FILE if f"/{path}".endswith(f"/{_POOLING_PATH}") else basename(path)


def speech_companions(name: str) -> tuple[str, ...]:
    """The files that the speech model with this name needs beside it. Any other has none."""
    if name == WHISPER_WEIGHTS:
        return "config.json", "tokenizer.json", "vocabulary.json"
    if PARAKEET_ENCODER.fullmatch(name):
        return name.replace("encoder", "decoder_joint", 1), "config.json", "vocab.txt"
    return (f"{name}.json",) if name.endswith(".onnx") else ()


def whole_name(path: str) -> str:
    """What a part of a split file would be called unsplit."""
    match = _PART.fullmatch(path)
    return match[1] + match[4] if match else path


def all_parts(path: str) -> list[str]:
    """All files that a model is split over, from the name of any one, whether or not they exist."""
    match = _PART.fullmatch(path)
    if not match or not 0 < int(match[2]) <= int(match[3]) <= 1000:
        return [path]
    stem, _, count, suffix = match.groups()
    return [f"{stem}-{n + 1:05}-of-{count}{suffix}" for n in range(int(count))]


def parts_of(path: Path) -> list[Path]:
    return [path.parent / name for name in all_parts(path.name)]


def stem_of(path: Path) -> str:
    if match := _PART.fullmatch(path.name):
        return match[1]
    return path.stem if path.suffix.lower() in MODEL_SUFFIXES else path.name
