"""What the daemon knows of this engine: the memory that a GGUF file takes, and its nodes."""

import asyncio
import functools
import importlib.util
import socket
from typing import get_args

from msgspec.structs import replace

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.rpc.connections import CONNECT_SECONDS
from appliance.engines.model_info import ModelInfo
from appliance.engines.protocol import Ability, Load, TaskName
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo
from appliance.settings.model import Loading, Replying, Sampling, names_in
from appliance.settings.nodes import parse_nodes

_KV_BYTES = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_CACHE_SHARE_OF_MEMORY = 1 / 16
_OTHER_ENGINES_SETTINGS = {
    *("backend", "backend_memory_mb", "rkllm_version", "iommu_domain"),
    *("precision", "low_memory", "device_map"),
}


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


def spread(options: Loading, layers: int) -> tuple[Loading, float]:
    """`options` with the nodes in the place of GPUs, and the share of the model that stays here."""
    if not options.nodes:
        return options, 1
    shares = options.tensor_split or (1,) * (len(options.nodes) + 1)
    if len(shares) != len(options.nodes) + 1 or not any(shares[1:]):
        raise InvalidRequestError(
            f"With these `nodes`, `tensor_split` takes {len(options.nodes) + 1} shares: this "
            "machine's and then each node's, not all of them 0. Correct it, or leave it empty."
        )
    layers += 1  # The output counts as one.
    lent = round(layers * sum(shares[1:]) / sum(shares))
    return replace(options, gpu_layers=lent, tensor_split=shares[1:]), 1 - lent / layers


async def _nodes_answer(load: Load) -> bool:
    try:
        for host, port in parse_nodes(load.options.nodes):
            async with asyncio.timeout(CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(host, port, family=socket.AF_INET)
            writer.close()
    except OSError:
        return False
    return True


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
    tells_progress=True,
    is_reachable=_nodes_answer,
    abilities=frozenset(get_args(Ability)),
)
