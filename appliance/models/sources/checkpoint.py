"""The files that converting a safetensors checkpoint needs, and no others."""

from typing import Any

import msgspec

from appliance.core.errors import BadModelError
from appliance.core.units import format_size
from appliance.models.convert.architectures import POOLING_FILE, architecture_of
from appliance.models.quants import QUANTS, parse_quant
from appliance.models.sources.file_list import FileList, Machine, RemoteFile, safe_name
from appliance.models.sources.repository import Repository
from appliance.models.sources.variants import SMALL_MODEL, memory_note

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)
# What sentence-transformers adds to a checkpoint.
POOLING_PATH = "1_Pooling/config.json"
EMBEDDER_FILES = ("modules.json", "sentence_bert_config.json", POOLING_PATH)
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"


def flat_name(path: str) -> str:
    """A file's name in the one folder that a model arrives in, where config.json is taken."""
    return POOLING_FILE if f"/{path}".endswith(f"/{POOLING_PATH}") else path.rpartition("/")[2]


def has_checkpoint(repository: Repository, folder: str) -> bool:
    return any(folder + name in repository.sizes for name in (_WEIGHTS, _INDEX))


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
    descriptions = [
        msgspec.structs.replace(repository.file(folder + path), name=flat_name(path))
        for path in ("config.json", *TOKENIZER_FILES, *EMBEDDER_FILES)
        if folder + path in repository.sizes
    ]
    return FileList(
        [*descriptions, *weights],
        f"Chose the safetensors checkpoint of {repository.name} ({format_size(size)}), "
        f"to be converted to {quant}{why}.{note}",
        quant,
    )


async def _weights(repository: Repository, folder: str) -> list[RemoteFile]:
    if folder + _WEIGHTS in repository.sizes:
        return [repository.file(folder + _WEIGHTS)]
    weight_map = (await repository.read_json(folder + _INDEX)).get("weight_map")
    shards = (
        sorted({str(shard) for shard in weight_map.values()})
        if isinstance(weight_map, dict)
        else []
    )
    if not shards or not all(shard.endswith(".safetensors") for shard in shards):
        raise BadModelError(
            f"{_INDEX} of {repository.name} does not list safetensors files. "
            "Pull a GGUF build of this model instead."
        )
    return [repository.file(folder + safe_name(name)) for name in (_INDEX, *shards)]


def _bytes_per_weight(config: dict[str, Any]) -> int:
    return 2 if (config.get("dtype") or config.get("torch_dtype")) in ("float16", "bfloat16") else 4


def _converted_size(parameters: int, quant: str) -> int:
    return int(parameters * QUANTS[quant].bits / 8)
