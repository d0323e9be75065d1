"""What publishers say through the names of their files."""

import re

MODEL_SUFFIXES = (".gguf", ".rkllm", ".safetensors")

_OTHER_QUANTS = r"bf16|fp?16|fp?32|mxfp4(?:_moe)?|w\da\d+(?:_g\d+)?"
_TYPED_QUANT = re.compile(rf"(?:ud-)?[it]?q\d[a-z0-9_]*|{_OTHER_QUANTS}", re.ASCII)
_QUANT_IN_NAME = re.compile(
    rf"(?<![a-z0-9])((?:ud-)?[it]?q\d(?:_(?:\d|k|nl|x*[sml]))*|{_OTHER_QUANTS})(?![a-z0-9])"
)
_PART = re.compile(r"-\d{5}-of-(?!00000)(00\d{3})(\.gguf)$", re.ASCII | re.IGNORECASE)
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


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def whole_name(path: str) -> str:
    """What a part of a split GGUF file would be called unsplit."""
    return _PART.sub(r"\2", path)


def all_parts(path: str) -> list[str]:
    """Every part of the split GGUF file that `path` belongs to, or just `path`."""
    if not (match := _PART.search(path)):
        return [path]
    stem, (count, suffix) = path[: match.start()], match.groups()
    return [f"{stem}-{part:05}-of-{count}{suffix}" for part in range(1, int(count) + 1)]
