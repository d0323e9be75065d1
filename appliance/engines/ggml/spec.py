"""What the daemon knows of this engine: which back end a model gets, and the memory it adds."""

import dataclasses
import math

from msgspec.structs import replace

from appliance.core.errors import UnavailableError
from appliance.core.units import MB
from appliance.engines.ggml.install import install, installed, path_of
from appliance.engines.libraries import stamp_of
from appliance.engines.llamacpp.spec import SPEC as LLAMA_CPP
from appliance.engines.model_info import ModelInfo
from appliance.engines.protocol import Load
from appliance.engines.rkllm import npu_lock
from appliance.engines.spec import LoadEstimate, ModelFileInfo
from appliance.settings.model import NO_BACKEND, ModelSettings

_INSTALL = "rockling engine install ggml --from FILE"


def _unavailable_reason() -> str | None:
    if not installed():
        return f"no ggml back end is installed; add one with `{_INSTALL}`"
    return LLAMA_CPP.unavailable_reason()


def _is_wanted(settings: ModelSettings) -> bool:
    return settings.loading.backend != NO_BACKEND or settings.residency.engine == SPEC.name


def _choose(name: str) -> str:
    """A model that is held to this engine need not name the only back end."""
    names = installed()
    if name in names:
        return name
    if name == NO_BACKEND and len(names) == 1:
        return names[0]
    fault = "It names no back end" if name == NO_BACKEND else f"There is no back end {name}"
    raise UnavailableError(
        f"{fault}. Choose from {', '.join(names)} with `rockling set MODEL backend=NAME`, or add "
        f"one: {_INSTALL}"
    )


def _estimate(load: Load, file: ModelFileInfo, total_memory: int) -> LoadEstimate:
    name = _choose(load.options.backend)
    copy_mb = min(load.options.backend_memory_mb, math.ceil(_copy_bytes(file.info) / MB))
    load = replace(
        load,
        stamp=f"{load.stamp}+{stamp_of(path_of(name))}",
        options=replace(load.options, backend=name, backend_memory_mb=copy_mb),
    )
    load, on_cpu, _ = LLAMA_CPP.estimate(load, file, total_memory)
    return LoadEstimate(load, on_cpu + _scratch_bytes(file.info, load) + copy_mb * MB, copy_mb * MB)


def _copy_bytes(info: ModelInfo) -> int:
    """All weights as FP16, but for the token embeddings, which are only looked up."""
    return 2 * max(0, (info.parameters or 0) - info.vocabulary * (info.dimensions or 0))


def _scratch_bytes(info: ModelInfo, load: Load) -> int:
    """A back end converts what it multiplies: to FP32, or to FP16 and then its device's layout."""
    width, options = info.dimensions or 0, load.options
    # A layer has about three matrices for each four of a token's activations.
    weights = width * info.activations_per_token * 3 // 4
    if load.task != "generate":  # Every token may go through the output layer.
        weights = max(weights, width * info.vocabulary)
    scores = info.heads * options.context // 2
    return 4 * (weights + options.batch_size * (info.activations_per_token + scores))


SPEC = dataclasses.replace(
    LLAMA_CPP,
    name="ggml",
    settings=LLAMA_CPP.settings | {"backend", "backend_memory_mb"},
    module=f"{__package__}.engine",
    unavailable_reason=_unavailable_reason,
    is_wanted=_is_wanted,
    rebuild_advice=f"Build the back end for this processor, and add it again: {_INSTALL}",
    estimate=_estimate,
    weights_per_second=2e11,
    device="npu",
    # To score a prompt, the back end would convert the output layer, which can take a gigabyte.
    abilities=LLAMA_CPP.abilities - {"echo"},
    installers={"ggml": install},
    libraries=installed,
    device_state=npu_lock.device_state,
)
