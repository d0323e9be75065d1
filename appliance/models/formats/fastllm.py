"""What can be learnt about the files that fastllm runs: .flm files, checkpoints, PEFT adapters."""

import math
from pathlib import Path
from typing import Any

from appliance.core.errors import BadModelError
from appliance.engines.fastllm import flm
from appliance.engines.fastllm.checkpoint import Lora
from appliance.engines.fastllm.shape import CHECKED_TYPES, MODEL_TYPES, Shape
from appliance.engines.model_info import ModelInfo
from appliance.models.convert.architectures import architecture_of
from appliance.models.convert.checkpoint import StoredTensor, read_json, stored_tensors
from appliance.models.convert.hyperparameters import read_hyperparameters
from appliance.models.convert.tensors import plan_tensors
from appliance.models.formats.filenames import ADAPTER_WEIGHTS, POOLING_FILE
from appliance.models.formats.registry import wrong_format
from appliance.models.formats.tokenizer import with_tokenizer

_USE_LLAMA_CPP = "Import it without --engine, or pull a GGUF build of it."


def inspect_flm(path: Path) -> ModelInfo:
    contents = flm.read(path)
    return _model_info(path, "flm", contents.shape, contents.precision, contents.parameters)


def inspect_safetensors(path: Path) -> ModelInfo:
    if path.name == ADAPTER_WEIGHTS:
        Lora(path)
        return ModelInfo(format="safetensors", kind="adapter")
    if not path.with_name("config.json").exists():
        raise wrong_format(path, "safetensors")
    config = read_json(path.with_name("config.json"), dict[str, Any])
    if (model_type := config.get("model_type")) not in MODEL_TYPES:
        raise BadModelError(
            f"fastllm is not offered for {model_type!s:.80} models, only for "
            f"{', '.join(sorted(MODEL_TYPES))}. {_USE_LLAMA_CPP}"
        )
    shape, stored = Shape.of(config, "config.json"), stored_tensors(path.parent)
    if model_type in CHECKED_TYPES:
        _check_against_config(shape, config, stored)
    parameters = sum(math.prod(tensor.shape) for tensor in stored.values())
    precision = next((tensor.dtype.lower() for tensor in stored.values()), None)
    return _model_info(path, "safetensors", shape, precision, parameters)


def _check_against_config(
    shape: Shape, config: dict[str, Any], stored: dict[str, StoredTensor]
) -> None:
    """fastllm passes over what it does not know, and then computes something else."""
    architecture = architecture_of(config)
    sizes = read_hyperparameters(config, architecture, None)
    plan_tensors(architecture, sizes, config, stored)
    own_head = sizes.queries != sizes.width and shape.model_type != "qwen3"
    ignored = {
        f"rope scaling of type {sizes.rope.kind}": sizes.rope.kind in ("yarn", "llama3"),
        "biases in a Llama model": config.get("attention_bias") or config.get("mlp_bias"),
        "a head_dim of its own": own_head,
        "tensor names without a prefix": "model.embed_tokens.weight" not in stored,
    }
    if feature := next((name for name, used in ignored.items() if used), None):
        raise BadModelError(f"The checkpoint has {feature}, which fastllm lacks. {_USE_LLAMA_CPP}")


def _model_info(
    path: Path, format_name: str, shape: Shape, precision: str | None, parameters: int
) -> ModelInfo:
    if not path.with_name("tokenizer.json").exists():
        raise BadModelError(
            f"{path.name} needs its model's tokenizer.json beside it. Use: "
            "rockling import FILE --tokenizer DIR"
        )
    info = ModelInfo(
        format=format_name,
        kind="embedding" if path.with_name(POOLING_FILE).exists() else "chat",
        architecture=shape.model_type,
        quant=precision,
        parameters=parameters,
        context_limit=shape.max_position_embeddings,
        dimensions=shape.hidden_size,
        batches=shape.batches,
        kv_per_token=shape.kv_per_token,
        activations_per_token=4 * (shape.hidden_size + (shape.intermediate_size or 0)),
    )
    info = with_tokenizer(info, path.parent)
    if info.vocabulary > shape.vocab_size:
        raise BadModelError(
            f"The tokenizer has {info.vocabulary} tokens, but the model has only "
            f"{shape.vocab_size}. Check that they are from the same model."
        )
    return info
