"""A checkpoint or an unquantised GGUF in, a GGUF out. Slow and native: run it in a child."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf

from appliance.core.errors import BadModelError, storage_error
from appliance.models import disk
from appliance.models.convert import native, whisper
from appliance.models.convert.architectures import PULL_A_GGUF, Architecture, architecture_of
from appliance.models.convert.checkpoint import read_json, stored_tensors
from appliance.models.convert.hyperparameters import Hyperparameters, read_hyperparameters
from appliance.models.convert.pooling import read_pooling
from appliance.models.convert.tensors import PRECISIONS, plan_tensors, stored_size, write_model
from appliance.models.convert.vocabulary import Vocabulary, match_tokenizer, read_vocabulary
from appliance.models.convert.wordpiece import WordPieces, read_wordpieces
from appliance.models.formats.gguf_header import FILE_TYPES
from appliance.models.quants import QUANTS, parse_quant, whisper_quant
from appliance.models.sources.variants import SMALL_MODEL

Progress = Callable[[str, float], None]  # the stage, and the fraction of it that is done


def convert(checkpoint: Path, target: Path, quant: str, progress: Progress) -> None:
    """Convert a folder of safetensors. All that can be checked is, before the slow part."""
    quant = parse_quant(quant)
    with _scratch_beside(target) as scratch:
        progress("checking", 0)
        config = read_json(checkpoint / "config.json", dict[str, Any])
        architecture = architecture_of(config)
        pooling = read_pooling(checkpoint, architecture, config)
        sizes = read_hyperparameters(config, architecture, pooling)
        stored = stored_tensors(checkpoint)
        tensors = plan_tensors(architecture, sizes, config, stored)
        # The quantiser reads a file. bf16 stays bf16 there, since f16 has less range.
        interim = "bf16" if any(it.dtype == "BF16" for it in stored.values()) else "f16"
        precision = quant if quant in PRECISIONS else interim
        needed: float = sum(stored_size(tensor, precision) for tensor in tensors)
        if quant != precision:
            needed *= 1 + QUANTS[quant] / QUANTS[precision]
        disk.require_room(scratch, needed, "Converting")
        vocabulary = _vocabulary(checkpoint, architecture, sizes, scratch)

        writer = gguf.GGUFWriter(None, architecture.name)
        writer.add_type(gguf.GGUFType.MODEL)
        writer.add_file_type(FILE_TYPES[precision])
        sizes.describe(writer, architecture)
        vocabulary.describe(writer)
        converted = scratch / f"{precision}.gguf"
        write_model(writer, converted, tensors, precision, partial(progress, "converting"))
        if quant == precision:
            converted.replace(target)
        else:
            quantize(converted, target, quant, progress)


def is_whisper(checkpoint: Path) -> bool:
    return read_json(checkpoint / "config.json", dict[str, Any]).get("model_type") == "whisper"


def convert_whisper(checkpoint: Path, quant: str | None, progress: Progress) -> Path:
    whisper_quant(quant)
    with _scratch_beside(checkpoint / "config.json") as scratch:
        return whisper.convert(checkpoint, scratch, partial(progress, "converting"))


def default_quant(checkpoint: Path) -> str:
    architecture = architecture_of(read_json(checkpoint / "config.json", dict[str, Any]))
    small = sum(path.stat().st_size for path in checkpoint.glob("*.safetensors")) < 2 * SMALL_MODEL
    return architecture.quant or ("q8_0" if small else "q4_0")


def quantize(source: Path, target: Path, quant: str, progress: Progress) -> None:
    """Quantise an f32, f16 or bf16 GGUF. A split one is named by its first file, and is joined."""
    quant = parse_quant(quant)
    with _scratch_beside(target) as scratch:
        quantised = scratch / f"{quant}.gguf"
        native.quantize(source, quantised, quant, partial(progress, "quantising"))
        quantised.replace(target)


def _vocabulary(
    checkpoint: Path, architecture: Architecture, sizes: Hyperparameters, scratch: Path
) -> Vocabulary | WordPieces:
    pieces = read_wordpieces(checkpoint, sizes.vocabulary) if architecture.encoder else None
    if sizes.pooling and sizes.pooling.lowercases and not (pieces and pieces.lowercase):
        raise BadModelError(
            "sentence_bert_config.json sets do_lower_case for a tokenizer that keeps case, which "
            f"cannot be converted. {PULL_A_GGUF}"
        )
    if pieces:
        return pieces
    return match_tokenizer(read_vocabulary(checkpoint, sizes.vocabulary), checkpoint, scratch)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix=".converting-", dir=target.parent) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise storage_error(error) from error
