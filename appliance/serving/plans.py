"""The ways in which a model could be run, best first, each with the memory that it would take."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from appliance.engines import registry
from appliance.engines.protocol import Ability, Load, Purpose
from appliance.errors import BadModelError, RocklingError, UnavailableError, UnsupportedError
from appliance.models.formats.findings import Findings
from appliance.models.model import Model, ModelFile
from appliance.settings.model import Loading
from appliance.units import MB

Needs = frozenset[Ability | Literal["images"]]

_PURPOSES: dict[str | None, Purpose] = {
    "embedding": "embed",
    "reranking": "rerank",
}
_KV_BYTES = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
# Python, numpy and the runtime, and then the vocabulary's tables.
_PROCESS_BYTES = 70 * MB
_BYTES_PER_WORD = 600
_CACHE_SHARE_OF_MEMORY = 1 / 16


@dataclass(frozen=True)
class Plan:
    """Requests with equal plans share a worker."""

    model: str
    engine: str
    load: Load
    memory: int = field(compare=False)
    file: ModelFile = field(compare=False)
    abilities: Needs = field(default=frozenset(), compare=False)


def abilities(spec: registry.EngineSpec, file: ModelFile) -> Needs:
    able: Needs = spec.abilities if file.findings.infills else spec.abilities - {"infill"}
    return able | {"images"} if file.sees_images else able


def plans_for(
    model: Model, total_memory: int, needs: Needs = frozenset()
) -> dict[str, Plan | RocklingError]:
    """For each engine that might run `model`, in the order to try them: a plan, or why not."""
    wanted = model.settings.residency.engine
    specs = [spec for spec in registry.ENGINES if wanted in ("auto", spec.name)]
    plans: dict[str, Plan | RocklingError] = {}
    for spec in sorted(specs, key=lambda spec: spec.name != model.working_engine):
        file = next((f for f in model.files if f.findings.format in spec.formats), None)
        if file is None:
            continue
        if file.problem:
            plans[spec.name] = BadModelError(file.problem)
        elif obstacle := spec.obstacle():
            plans[spec.name] = UnavailableError(f"{spec.name} cannot run here: {obstacle}.")
        elif lacking := sorted(needs - abilities(spec, file)):
            plans[spec.name] = UnsupportedError(
                f"The request needs {' and '.join(lacking)}, which {model.name} lacks on "
                f"{spec.name}. Leave that out, or choose another model."
            )
        else:
            plans[spec.name] = _plan(model, file, spec, total_memory)
    if not plans:
        formats = " and ".join(file.findings.format for file in model.files)
        who = "No engine here" if wanted == "auto" else f"It is held to {wanted}, but that never"
        raise BadModelError(
            model.problem
            or f"{model.name} has only {formats} files. {who} runs those. Add a GGUF file under "
            "the same name, or see `rockling engine list` and the model's `engine` setting."
        )
    return plans


def _plan(model: Model, file: ModelFile, spec: registry.EngineSpec, total_memory: int) -> Plan:
    options = msgspec.structs.replace(model.settings.loading, context=model.context(file))
    state = _state_bytes(file.findings, options)
    cache = int(min(2 * state, total_memory * _CACHE_SHARE_OF_MEMORY))
    weights = file.size + sum(adapter.size for adapter in model.adapters.values())
    memory = weights + state + cache + _buffer_bytes(file.findings, options)
    purpose: Purpose = _PURPOSES.get(file.findings.kind, "generate")
    load = Load(
        spec.module,
        str(file.path),
        file.stamp,
        options,
        cache,
        tuple(map(str, file.companions)),
        purpose,
    )
    return Plan(model.name, spec.name, load, memory, file, abilities(spec, file))


def _state_bytes(findings: Findings, options: Loading) -> int:
    kv_cache = findings.kv_per_token * options.context * _KV_BYTES[options.kv_type]
    return int(kv_cache) + 4 * findings.state_per_sequence * options.parallel


def _buffer_bytes(findings: Findings, options: Loading) -> int:
    # Without flash attention, each head holds a token's scores against the whole context.
    scores = options.context * (findings.heads + 1 if options.flash_attention == "off" else 1)
    per_token = findings.activations_per_token + scores + findings.vocabulary
    vocabulary = _BYTES_PER_WORD * findings.vocabulary
    return _PROCESS_BYTES + vocabulary + 4 * per_token * options.batch_size
