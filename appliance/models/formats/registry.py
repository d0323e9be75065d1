"""Telling a file's format from its first bytes, and finding the parts of a split model."""

import re
from pathlib import Path

MODEL_SUFFIXES = (".gguf", ".rkllm", ".flm", ".safetensors", ".bin")
WEIGHT_FORMATS = ("gguf", "rkllm", "flm")
# What PEFT saves a LoRA adapter as.
ADAPTER_WEIGHTS, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"

_SIGNATURES = {
    "gguf": rb"GGUF",
    "rkllm": rb"\xda\xee\xb3\x36",
    "rknn": rb"RKNN",
    "ggml": rb"lmgg|fmgg|tjgg|algg|ggml",
    "lfs": rb"version https://git-lfs",
    "html": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
    "archive": rb"PK\x03\x04|\x1f\x8b|\x80[\x02-\x05]",
    "safetensors": rb"(?s).{4}\x00{4}\s*\{",
    "empty": rb"\Z",
}
_WHAT_IT_IS = {
    "rknn": "is an image encoder for the NPU, not a model. It belongs beside its .rkllm file",
    "ggml": (
        "is in the old ggml format, which nothing runs any more. Get a GGUF build of the same "
        "model, or its safetensors checkpoint, with `rockling pull OWNER/REPOSITORY`"
    ),
    "lfs": "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or use `rockling pull`",
    "html": "is an HTML page, not a model. Use the file's download link, with `rockling pull`",
    "archive": "is an archive or a PyTorch pickle. Use a GGUF file or a safetensors checkpoint",
    "safetensors": "is part of a checkpoint. Convert its folder with `rockling import FOLDER`",
    "empty": "is empty. Copy or download it again",
    "unknown": "is not a model. Rockling reads GGUF, RKLLM, .flm and safetensors files",
}
_PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.\w+)")


def sniff(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(512)
    unmarked = "flm" if path.suffix.lower() == ".flm" else "unknown"
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, start)), unmarked)


def explain(path: Path, format_name: str) -> str:
    """Why a file that is not of the `WEIGHT_FORMATS` cannot be run."""
    return f"{path.name} {_WHAT_IT_IS[format_name]}."


def parts_of(path: Path) -> list[Path]:
    """All files that a model is split over, from the name of any one, whether or not they exist."""
    match = _PART.fullmatch(path.name)
    if not match or not 0 < int(match[2]) <= int(match[3]) <= 1000:
        return [path]
    stem, _, count, suffix = match.groups()
    return [path.with_name(f"{stem}-{n + 1:05}-of-{count}{suffix}") for n in range(int(count))]


def stem_of(path: Path) -> str:
    match = _PART.fullmatch(path.name)
    if match:
        return match[1]
    return path.stem if path.suffix.lower() in MODEL_SUFFIXES else path.name
