"""The ways in which a model could be run, best first, each with the memory that it would take."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from appliance.board.sysroot import read
from appliance.core.errors import BadModelError, RocklingError, UnavailableError, UnsupportedError
from appliance.core.units import MB
from appliance.engines import registry
from appliance.engines.protocol import Ability, Load, Purpose
from appliance.engines.spec import EngineSpec, ModelFileInfo
from appliance.models.model import Model, ModelFile

Needs = frozenset[Ability | Literal["images"]]

_PURPOSES: dict[str | None, Purpose] = {
    "embedding": "embed",
    "reranking": "rerank",
}
# Python, numpy and the runtime, and then the vocabulary's tables, a grammar's included.
_PROCESS_BYTES = 70 * MB
_BYTES_PER_WORD = 1000


@dataclass(frozen=True)
class Plan:
    """Requests with equal plans share a worker."""

    model: str
    engine: str
    load: Load
    memory: int = field(compare=False)
    file: ModelFile = field(compare=False)
    abilities: Needs = field(default=frozenset(), compare=False)
    # The part of `memory` that a driver holds, and that does not show as the process's own.
    device_memory: int = field(default=0, compare=False)


Plans = dict[str, Plan | RocklingError]


def abilities(spec: EngineSpec, model: Model, file: ModelFile) -> Needs:
    able: Needs = spec.abilities if file.info.infills else spec.abilities - {"infill"}
    if not _adapters(model, file):
        able -= {"adapters"}
    return able | {"images"} if file.sees_images and spec.sees_images else able


def plans_for(model: Model, total_memory: int, needs: Needs = frozenset()) -> Plans:
    """For each engine that might run `model`, in the order to try them: a plan, or why not."""
    plans = _best_first(model, total_memory, needs)
    if not plans:
        wanted = model.settings.residency.engine
        formats = " and ".join(file.info.format for file in model.files)
        who = "No engine here" if wanted == "auto" else f"It is held to {wanted}, but that never"
        raise BadModelError(
            model.problem
            or f"{model.name} has only {formats} files. {who} runs those. Add a GGUF file under "
            "the same name, or see `rockling engine list` and the model's `engine` setting."
        )
    fallback = model.fallback
    if fallback and fallback.circumstances == circumstances(model, total_memory):
        return dict(sorted(plans.items(), key=lambda item: item[0] != fallback.engine))
    return plans


def circumstances(model: Model, total_memory: int) -> str:
    """Changes with whatever may cure an engine: a runtime, a file, a setting, a kernel, a group."""
    plans = _best_first(model, total_memory, frozenset()).values()
    ways = [plan.load if isinstance(plan, Plan) else plan.message for plan in plans]
    machine = read("proc/sys/kernel/random/boot_id"), sorted(os.getgroups())
    return hashlib.sha256(repr((ways, machine)).encode()).hexdigest()[:16]


def notes(model: Model) -> list[str]:
    return [
        note
        for spec in registry.ENGINES
        for file in model.files
        if file.info.format in spec.formats and not file.problem
        for note in spec.notes(_subject(model, file))
    ]


def _best_first(model: Model, total_memory: int, needs: Needs) -> Plans:
    plans: Plans = {}
    for spec in registry.ENGINES:
        file = next((f for f in model.files if f.info.format in spec.formats), None)
        if file and model.settings.residency.engine in ("auto", spec.name):
            try:
                _check(model, file, spec, needs)
                plans[spec.name] = _plan(model, file, spec, total_memory)
            except RocklingError as error:
                plans[spec.name] = error
    return plans


def _check(model: Model, file: ModelFile, spec: EngineSpec, needs: Needs) -> None:
    if file.problem:
        raise BadModelError(file.problem)
    if unavailable_reason := spec.unavailable_reason():
        raise UnavailableError(f"{spec.name} cannot run here: {unavailable_reason}.")
    if _PURPOSES.get(file.info.kind, "generate") not in spec.purposes:
        raise UnsupportedError(
            f"{spec.name} does not run {file.info.kind} models. Add a GGUF file of it."
        )
    if lacking := sorted(needs - abilities(spec, model, file)):
        raise UnsupportedError(
            f"The request needs {' and '.join(lacking)}, which {model.name} lacks on "
            f"{spec.name}. Leave that out, or choose another model."
        )


def _plan(model: Model, file: ModelFile, spec: EngineSpec, total_memory: int) -> Plan:
    info = file.info
    options = msgspec.structs.replace(model.settings.loading, context=model.context(file))
    purpose = _PURPOSES.get(info.kind, "generate")
    companions = tuple(map(str, file.companions))
    load = Load(spec.module, str(file.path), file.stamp, options, 0, companions, purpose)
    load, memory, on_device = spec.fit(load, _subject(model, file), total_memory)
    memory += _PROCESS_BYTES + _BYTES_PER_WORD * info.vocabulary
    memory += sum(adapter.size for adapter in _adapters(model, file))
    return Plan(model.name, spec.name, load, memory, file, abilities(spec, model, file), on_device)


def _subject(model: Model, file: ModelFile) -> ModelFileInfo:
    return ModelFileInfo(
        file.path, file.size, file.info, file.sees_images, model.settings, file.remote
    )


def _adapters(model: Model, file: ModelFile) -> list[ModelFile]:
    return [it for it in model.adapters.values() if it.info.format == file.info.format]
