"""What the daemon knows of this engine, and the memory that a model takes on it."""

from msgspec.structs import replace

from appliance.core.units import MB
from appliance.engines.fastllm import saved
from appliance.engines.fastllm.install import install, library_stamp, unavailable_reason
from appliance.engines.fastllm.shape import CHECKED_TYPES, pages
from appliance.engines.protocol import Load
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo
from appliance.settings.model import Loading, Replying, names_in

# With each row's or group's range.
_BYTES_PER_WEIGHT = {"float16": 2, "int8": 1.05, "int4": 0.9}
_LIBRARY_BYTES = 40 * MB
_SETTINGS = {
    *("context", "threads", "batch_size", "parallel", "precision", "low_memory", "device_map"),
    *("temperature", "top_k", "top_p", "repeat_penalty"),
}


def token_budget(options: Loading) -> int:
    """For the prompts and longest replies of all running jobs together."""
    return options.context * min(options.parallel, 2)


def _estimate(load: Load, file: ModelFileInfo, _total_memory: int) -> LoadEstimate:
    info = file.info
    options = load.options if info.batches else replace(load.options, parallel=1)
    if info.format == "flm":  # Its precision was fixed when it was written.
        options, weights = replace(options, precision=Loading().precision), float(file.size)
    else:
        weights = (info.parameters or 0) * _BYTES_PER_WEIGHT[options.precision]
        # The embeddings are never quantised, and the output layer may be a copy of them.
        weights += 8 * info.vocabulary * (info.dimensions or 0)
    kv_bytes = 2 if pages(info.architecture) else 4
    state = kv_bytes * info.kv_per_token * token_budget(options)
    buffers = 4 * options.batch_size * (info.activations_per_token + options.context)
    load = replace(load, stamp=f"{load.stamp}+{library_stamp()}", options=options)
    return LoadEstimate(load, _LIBRARY_BYTES + int(weights) + state + buffers)


def _notes(file: ModelFileInfo) -> list[str]:
    info, notes = file.info, []
    if info.format == "safetensors":
        precision = file.settings.loading.precision
        if saved.is_possible(info.architecture, precision):
            how = f"which the first load saves as an .flm file in {saved.folder(file.path)}"
        else:
            how = "which it has to work out again at each load"
        notes.append(f"fastllm holds its checkpoint as {precision}, {how}.")
    if not info.batches:
        notes.append("On fastllm it writes one reply at a time.")
    if info.architecture not in CHECKED_TYPES:
        notes.append(f"Rockling has not been tested with {info.architecture} on fastllm.")
    return notes


SPEC = EngineSpec(
    name="fastllm",
    tasks=frozenset({"generate"}),
    formats=frozenset({"flm", "safetensors"}),
    settings=names_in(Replying) | _SETTINGS,
    module=f"{__package__}.engine",
    unavailable_reason=unavailable_reason,
    rebuild_advice="Get fastllm for this processor: rockling engine install fastllm",
    estimate=_estimate,
    weights_per_second=2.5e10,
    abilities=frozenset({"adapters", "batching", "logprobs"}),
    sees_images=False,
    notes=_notes,
    installers={"fastllm": install},
    libraries=lambda: ["fastllm"] if library_stamp() else [],
    forget=saved.forget,
)
