"""What the daemon knows of this engine, and of an NPU file's runtime, memory and limitations."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from appliance.board.soc import soc
from appliance.core.errors import UnavailableError
from appliance.engines.protocol import Load
from appliance.engines.rkllm import RERANK_WINDOW, npu_lock, runtimes
from appliance.engines.rkllm.install import install_rkllm, install_rknn
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo
from appliance.settings.model import Replying, names_in

# Without config.json. Qwen3-4B has a byte of KV cache a token for every 33,000 in its file.
_FILE_BYTES_PER_KV_BYTE = 30_000
_BUFFERS_SHARE_OF_WEIGHTS = 0.1
_SETTINGS = {
    *("context", "rkllm_version", "iommu_domain"),
    *("temperature", "top_k", "top_p", "repeat_penalty"),
    *("frequency_penalty", "presence_penalty", "mirostat", "mirostat_tau", "mirostat_eta"),
}
_RECURRENT = re.compile(r"rwkv|lfm2|qwen3[._-]5(?![0-9]*b)", re.IGNORECASE)


def _estimate(load: Load, file: ModelFileInfo, total_memory: int) -> LoadEstimate:
    runtime = runtimes.choose(load.options.rkllm_version)
    version, companions = runtime.version, set(map(Path, load.companions))
    if file.info.vocabulary:  # Beside a file that was copied in, it is no companion yet.
        companions.add(file.path.with_name("tokenizer.json"))
    if file.sees_images and runtimes.rknn_path().exists():
        companions.add(runtimes.rknn_path())
    context = load.options.context
    on_device = _device_bytes(file, context)
    memory = on_device + _host_bytes(file, context)
    # Room to park a prompt of any length, on a board that will not miss it.
    parks = load.task == "generate" and file.info.vocabulary
    parking = _kv_bytes(file, context) if parks else 0
    load = replace(
        load,
        cache_bytes=parking if memory + parking <= total_memory / 2 else 0,
        rewinds=not _is_recurrent(file),
        stamp=f"{load.stamp}+{runtime.stamp}",
        options=replace(load.options, parallel=1, rkllm_version=version),
        companions=tuple(sorted(map(str, companions))),
        sampling=file.settings.sampling if _fixes_sampling(version) else None,
    )
    return LoadEstimate(load, memory + load.cache_bytes, on_device)


def _is_recurrent(file: ModelFileInfo) -> bool:
    return bool(_RECURRENT.search(file.info.architecture or file.path.name))


def _kv_bytes(file: ModelFileInfo, context: int) -> int:
    return context * (2 * file.info.kv_per_token or file.size // _FILE_BYTES_PER_KV_BYTE)


def _device_bytes(file: ModelFileInfo, context: int) -> int:
    info = file.info
    # The table of token embeddings, in FP16, is read from storage.
    table = 2 * info.vocabulary * (info.dimensions or 0)
    return max(file.size - table, file.size // 2) + _kv_bytes(file, context) + info.vision_bytes


def _host_bytes(file: ModelFileInfo, context: int) -> int:
    info = file.info
    rows = min(context, RERANK_WINDOW) if info.kind == "reranking" else 1
    buffers = (file.size + info.vision_bytes) * _BUFFERS_SHARE_OF_WEIGHTS
    return int(buffers) + 4 * rows * info.vocabulary


def _notes(file: ModelFileInfo) -> list[str]:
    info, chip, found = file.info, soc(), []
    if not info.vocabulary:
        found.append(
            "Its NPU file has no tokenizer, so a whole chat goes to the runtime as one user turn: "
            "system prompts, history and tools work less well, thinking is off, prompts are "
            "neither counted in advance, trimmed nor saved, and /tokenize, embedding and reranking "
            "are refused. To mend that: rockling import FILE --tokenizer DIR"
        )
    if chip and info.soc not in (None, chip):
        found.append(f"By its name, its NPU file is for the {info.soc}, not this {chip}.")
    if file.sees_images and not runtimes.rknn_path().exists():
        found.append("Images need the RKNN runtime: rockling engine install rknn")
    with suppress(UnavailableError):
        version = runtimes.choose(file.settings.loading.rkllm_version).version or ""
        made = f" Toolkit {info.toolkit} made it." if info.toolkit else ""
        found.append(f"Its NPU file runs on RKLLM {version}.{made}")
        if info.toolkit and runtimes.release(info.toolkit) > runtimes.release(version):
            found.append(f"That runtime is too old for it. {runtimes.way_to(info.toolkit)}")
        if _is_recurrent(file) and not runtimes.saves_recurrent(version):
            found.append(
                f"RKLLM {version} cannot cache the prompts of a recurrent or hybrid model, so each "
                f"is read in full. 1.3.1 can for Qwen3.5. {runtimes.way_to('1.3.1')}"
            )
        if _fixes_sampling(version):
            found.append(
                "RKLLM 1.2 fixes sampling when it loads, so the model's settings apply and a "
                "request's own values are ignored. 1.3 takes them with each request."
            )
    return found


def _fixes_sampling(version: str | None) -> bool:
    return (version or "").startswith("1.2.")


SPEC = EngineSpec(
    name="rkllm",
    tasks=frozenset({"generate", "embed", "rerank"}),
    formats=frozenset({"rkllm"}),
    settings=names_in(Replying) | _SETTINGS,
    module=f"{__package__}.engine",
    unavailable_reason=runtimes.unavailable_reason,
    rebuild_advice="Get the runtime for this processor: rockling engine install rkllm",
    estimate=_estimate,
    weights_per_second=3e11,
    device="npu",
    abilities=frozenset({"adapters"}),
    notes=_notes,
    installers={"rkllm": install_rkllm, "rknn": install_rknn},
    libraries=runtimes.names,
    device_state=npu_lock.device_state,
)
