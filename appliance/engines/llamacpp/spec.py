"""What the daemon knows of this engine, and the memory that a GGUF file takes on it."""

import functools
import importlib.util
from typing import get_args

from msgspec.structs import replace

from appliance.engines.llamacpp.rpc.tensor_split import nodes_answer, spread
from appliance.engines.model_info import ModelInfo
from appliance.engines.protocol import Ability, Load, TaskName
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo
from appliance.settings.model import Loading, Replying, Sampling, names_in

_KV_BYTES = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_CACHE_SHARE_OF_MEMORY = 1 / 16
_OTHER_ENGINES_SETTINGS = {"rkllm_version", "precision", "low_memory", "device_map"}


@functools.cache
def _unavailable_reason() -> str | None:
    if importlib.util.find_spec("llama_cpp"):
        return None
    return "llama-cpp-python is not installed; install Rockling again, with its dependencies"


def _estimate(load: Load, file: ModelFileInfo, total_memory: int) -> LoadEstimate:
    info = file.info
    state = _state_bytes(info, load.options, load.task)
    if load.task == "generate":
        load = replace(load, cache_bytes=int(min(2 * state, total_memory * _CACHE_SHARE_OF_MEMORY)))
    buffers = _buffer_bytes(info, load.options, load.task)
    options, share = spread(load.options, info.layers)
    held = round(share * (file.size + state)) + info.vision_bytes
    return LoadEstimate(replace(load, options=options), held + load.cache_bytes + buffers)


def _state_bytes(info: ModelInfo, options: Loading, task: TaskName) -> int:
    tokens = options.context + (0 if task == "generate" else options.batch_size)
    kv_cache = info.kv_per_token * tokens * _KV_BYTES[options.kv_type]
    return int(kv_cache) + 4 * info.state_per_sequence * options.parallel


def _buffer_bytes(info: ModelInfo, options: Loading, task: TaskName) -> int:
    # Without flash attention, each head holds a token's scores against the whole context.
    scores = options.context * (info.heads + 1 if options.flash_attention == "off" else 1)
    per_token, batch = info.activations_per_token + scores, options.batch_size
    if task == "generate":
        per_token += info.vocabulary
    elif not info.kv_per_token:  # It reads a text whole.
        batch = max(batch, options.context)
    return 4 * per_token * batch


SPEC = EngineSpec(
    name="llamacpp",
    tasks=frozenset({"generate", "embed", "rerank"}),
    formats=frozenset({"gguf"}),
    settings=names_in(Loading, Sampling, Replying) - _OTHER_ENGINES_SETTINGS,
    module=__package__,
    huge_pages=True,  # Every step sweeps the weights and the KV cache.
    unavailable_reason=_unavailable_reason,
    rebuild_advice=(
        "Build llama.cpp for this processor: run `make setup` in a clone, or see "
        '"Illegal instruction" in the manual\'s Troubleshooting.'
    ),
    estimate=_estimate,
    weights_per_second=1e11,
    is_reachable=nodes_answer,
    abilities=frozenset(get_args(Ability)),
)
