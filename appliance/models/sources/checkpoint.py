"""The files that converting a safetensors checkpoint needs, and no others."""

from typing import Any

from appliance.core.errors import BadModelError
from appliance.core.units import format_size
from appliance.models.convert.architectures import architecture_of
from appliance.models.formats.filenames import (
    EMBEDDER_FILES,
    TOKENIZER_FILES,
    WEIGHTS,
    WEIGHTS_INDEX,
)
from appliance.models.quants import QUANTS, parse_quant
from appliance.models.sources.file_list import FileList, Machine, RemoteFile, safe_name
from appliance.models.sources.repository import Repository
from appliance.models.sources.variants import SMALL_MODEL, memory_note


def has_checkpoint(repository: Repository, folder: str) -> bool:
    return any(folder + name in repository.sizes for name in (WEIGHTS, WEIGHTS_INDEX))


async def resolve_checkpoint(
    repository: Repository, folder: str, asked: str | None, machine: Machine
) -> FileList:
    quant = parse_quant(asked) if asked else None
    config = await repository.read_json(f"{folder}config.json")
    architecture = architecture_of(config)
    if f"{folder}tokenizer.json" not in repository.sizes:
        raise BadModelError(
            f"{repository.name} has no tokenizer.json, which conversion needs. "
            "Pull a GGUF build of this model instead."
        )
    weights = await _weights(repository, folder)
    size = sum(file.size or 0 for file in weights)
    parameters = repository.parameters or size // _bytes_per_weight(config)
    if quant:
        why = ""
    elif architecture.quant:
        quant, why = architecture.quant, ", since fewer bits would shift its results"
    elif parameters < SMALL_MODEL and machine.fits(_converted_size(parameters, "q8_0")):
        quant, why = "q8_0", ", since a model this small loses too much at 4 bits"
    else:
        quant, why = "q4_0", ", which is fast and small"
    converted = _converted_size(parameters, quant)
    note = memory_note(f"{repository.name} as {quant}", converted, machine, asked_for=bool(asked))
    descriptions = repository.existing_files(
        folder, ("config.json", *TOKENIZER_FILES, *EMBEDDER_FILES)
    )
    return FileList(
        [*descriptions, *weights],
        f"Chose the safetensors checkpoint of {repository.name} ({format_size(size)}), "
        f"to be converted to {quant}{why}.{note}",
        quant,
    )


async def _weights(repository: Repository, folder: str) -> list[RemoteFile]:
    if folder + WEIGHTS in repository.sizes:
        return [repository.file(folder + WEIGHTS)]
    weight_map = (await repository.read_json(folder + WEIGHTS_INDEX)).get("weight_map")
    shards = (
        sorted({str(shard) for shard in weight_map.values()})
        if isinstance(weight_map, dict)
        else []
    )
    if not shards or not all(shard.endswith(".safetensors") for shard in shards):
        raise BadModelError(
            f"{WEIGHTS_INDEX} of {repository.name} does not list safetensors files. "
            "Pull a GGUF build of this model instead."
        )
    return [repository.file(folder + safe_name(name)) for name in (WEIGHTS_INDEX, *shards)]


def _bytes_per_weight(config: dict[str, Any]) -> int:
    return 2 if (config.get("dtype") or config.get("torch_dtype")) in ("float16", "bfloat16") else 4


def _converted_size(parameters: int, quant: str) -> int:
    return int(parameters * QUANTS[quant] / 8)
