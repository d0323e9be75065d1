"""Which of the owner's files make up the model at a path."""

from pathlib import Path

from appliance.core.errors import BadModelError, InvalidRequestError, NotFoundError
from appliance.models.formats.filenames import (
    ADAPTER_CONFIG,
    EMBEDDER_FILES,
    TOKENIZER_FILES,
    WEIGHTS_INDEX,
    flat_name,
    parts_of,
    soc_in,
    speech_companions,
)
from appliance.models.formats.registry import MODEL_SUFFIXES, WEIGHT_FORMATS, sniff
from appliance.models.sources.variants import encoder_for


def files_at(path: Path, tokenizer: Path | None = None) -> list[Path]:
    if not path.exists():
        raise NotFoundError(
            f"There is no file or folder {path}. For a model on the internet, use `rockling pull`."
        )
    if path.is_dir() or path.name in ("config.json", WEIGHTS_INDEX) or sniff(path) == "safetensors":
        files = _in_folder(path if path.is_dir() else path.parent)
    else:
        files = _whole(path)
        if sniff(path) == "flm":  # It cannot run without them.
            files += _present(path.parent, _text_files(path))
    if tokenizer:
        if not (tokenizer / "tokenizer.json").is_file():
            raise NotFoundError(f"{tokenizer} has no tokenizer.json. Name the folder that has it.")
        files += _present(tokenizer, _text_files(files[0]))
    return list({flat_name(str(file)): file for file in files}.values())


def _in_folder(folder: Path) -> list[Path]:
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    # Mistral ships its weights twice, and the second copy is not in Hugging Face's layout.
    shards = [p for p in files if p.suffix == ".safetensors" and "consolidated" not in p.name]
    if shards:
        beside = ("config.json", ADAPTER_CONFIG, WEIGHTS_INDEX, *TOKENIZER_FILES, *EMBEDDER_FILES)
        return [*_present(folder, beside), *shards]
    accessories = [p for p in files if "mmproj" in p.name.lower() or p.suffix == ".rknn"]
    parts = {name for path in files for name in speech_companions(path.name)}
    others = [path for path in files if path not in accessories and path.name not in parts]
    models = [path for path in others if sniff(path) in WEIGHT_FORMATS]
    # The daemon says what is wrong with a file that only looks like a model.
    models = models or [path for path in others if path.suffix in MODEL_SUFFIXES][:1]
    firsts = sorted({parts_of(path)[0] for path in models})
    if not firsts:
        raise BadModelError(f"{folder} holds no GGUF, RKLLM, .flm or safetensors file. Check it.")
    if len(firsts) > 1:
        names = ", ".join(path.name for path in firsts)
        raise InvalidRequestError(f"{folder} holds several models: {names}. Name one of them.")
    if sniff(firsts[0]) == "rkllm":  # Publishers offer its encoder in several sizes.
        encoder = encoder_for({p.name: 0 for p in files}, firsts[0].name, soc_in(firsts[0].name))
        accessories = (
            [folder / encoder] if encoder else [p for p in files if p.suffix == ".rknn"][:1]
        )
    return [*_whole(firsts[0]), *accessories, *_present(folder, _text_files(firsts[0]))]


def _text_files(model: Path) -> tuple[str, ...]:
    """config.json names end tokens, and has the shape that an RKLLM file hides."""
    return TOKENIZER_FILES if sniff(model) == "gguf" else ("config.json", *TOKENIZER_FILES)


def _whole(path: Path) -> list[Path]:
    parts = parts_of(path)
    if absent := [part.name for part in parts if not part.exists()]:
        raise BadModelError(f"The model is split, and {absent[0]} is missing. Get all its parts.")
    return parts + _present(path.parent, speech_companions(path.name))


def _present(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()]
