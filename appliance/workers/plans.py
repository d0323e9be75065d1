"""The ways in which a model could be run, best first, each with what it would cost."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from appliance.board import npu
from appliance.board.boot import boot_id
from appliance.board.memory import memory
from appliance.core.errors import BadModelError, RocklingError, UnavailableError, UnsupportedError
from appliance.core.units import MB
from appliance.engines.protocol import Ability, Load
from appliance.engines.registry import ENGINES, spec_of
from appliance.engines.spec import Device, EngineSpec, ModelFileInfo
from appliance.models.library import Library
from appliance.models.model import Model, ModelFile
from appliance.settings.model import Loading, Residency, names_in

Needs = frozenset[Ability | Literal["images"]]

# Python, numpy and the runtime, and then the vocabulary's tables, a grammar's included.
_PROCESS_BYTES = 70 * MB
_BYTES_PER_WORD = 1000
# What a token costs however small the model is.
_LEAST_SECONDS_PER_TOKEN = 1e-4


@dataclass(frozen=True)
class Plan:
    """Equal plans share a worker, whichever models they are for."""

    model: str = field(compare=False)
    engine: str
    load: Load
    memory: int = field(compare=False)
    file: ModelFile = field(compare=False)
    abilities: Needs = field(default=frozenset(), compare=False)
    # The part of `memory` that a driver holds, and that does not show as the process's own.
    device_memory: int = field(default=0, compare=False)
    # A rough guess at the time to read one, by which different models' work is compared.
    seconds_per_token: float = field(default=1, compare=False)
    # Why it cannot be loaded beside another worker on its device, if so.
    alone: str | None = field(default=None, compare=False)

    @property
    def device(self) -> Device | None:
        return spec_of(self.engine).device

    def excludes(self, other: "Plan") -> bool:
        return bool(self.alone) and other.device == self.device and other != self


# By engine: a plan, or why there is none.
Plans = dict[str, Plan | RocklingError]


class Planner:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._total_memory = memory().total

    def plans(self, model: Model) -> Plans:
        """For each engine that `model` has a file for, in the order to try them."""
        plans, fallback = self._by_merit(model), model.fallback
        if not plans:
            raise BadModelError(model.problem or _no_engine(model))
        if fallback and fallback.circumstances == self.circumstances(model):
            return dict(sorted(plans.items(), key=lambda item: item[0] != fallback.engine))
        return plans

    def usable(self, model: Model) -> list[Plan]:
        with suppress(RocklingError):
            return [plan for plan in self.plans(model).values() if isinstance(plan, Plan)]
        return []

    def circumstances(self, model: Model) -> str:
        """Changes with whatever may cure an engine: a runtime, a file, a setting, a kernel."""
        plans = self._by_merit(model).values()
        ways = [plan.load if isinstance(plan, Plan) else plan.message for plan in plans]
        machine = boot_id(), sorted(os.getgroups())
        return hashlib.sha256(repr((ways, machine)).encode()).hexdigest()[:16]

    def _by_merit(self, model: Model) -> Plans:
        plans: Plans = {}
        for spec, file in _engines_to_try(model):
            try:
                plans[spec.name] = self._shared_plan(model, spec, file)
            except RocklingError as error:
                plans[spec.name] = error
        return plans

    def _shared_plan(self, model: Model, spec: EngineSpec, file: ModelFile) -> Plan:
        """A copy runs from the path of the oldest model that loads the same files alike."""
        for original, its_file in self._library.older_links(file):
            with suppress(RocklingError):
                plan = self._plan(model, spec, its_file)
                if plan == self._plan(original, spec, its_file):
                    return plan
        return self._plan(model, spec, file)

    def _plan(self, model: Model, spec: EngineSpec, file: ModelFile) -> Plan:
        info, task = file.info, file.task
        if file.problem:
            raise BadModelError(file.problem)
        if reason := spec.unavailable_reason():
            raise UnavailableError(f"{spec.name} cannot run here: {reason}.")
        if not task or task.name not in spec.tasks:
            raise UnsupportedError(
                f"{spec.name} does not run {info.kind} models. Add a GGUF file of it."
            )
        # A setting that does not apply neither reloads a model nor parts it from its copies.
        applicable = names_in(Loading) & spec.settings & task.settings
        values = {name: getattr(model.settings.loading, name) for name in applicable}
        options = replace(Loading(**values), context=model.context(file))
        companions = tuple(map(str, file.companions))
        load = Load(spec.module, str(file.path), file.stamp, options, 0, companions, task.name)
        load, size, on_device = spec.estimate(load, _file_info(model, file), self._total_memory)
        adapters = [it for it in model.adapters.values() if it.info.format == info.format]
        size += _PROCESS_BYTES + _BYTES_PER_WORD * info.vocabulary + sum(it.size for it in adapters)
        of_file = {"infill": info.infills, "adapters": adapters, "images": file.sees_images}
        of_engine: Needs = spec.abilities | {"images"} if spec.sees_images else spec.abilities
        abilities = frozenset(name for name in of_engine if of_file.get(name, True))
        pace = _LEAST_SECONDS_PER_TOKEN + (info.parameters or file.size) / spec.weights_per_second
        alone = _why_alone_on_the_npu() if spec.device == "npu" else None
        return Plan(model.name, spec.name, load, size, file, abilities, on_device, pace, alone)


def notes(model: Model) -> list[str]:
    pairs = ((spec, file) for spec, file in _engines_with_files(model) if not file.problem)
    return [note for spec, file in pairs for note in spec.notes(_file_info(model, file))]


def applicable_settings(model: Model) -> frozenset[str]:
    """Those that mean something for its task, on an engine that it has a file for."""
    pairs = _engines_with_files(model)
    groups = (spec.settings & file.task.settings for spec, file in pairs if file.task)
    return names_in(Residency).union(*groups)


def has_second_choice(model: Model) -> bool:
    return len(_engines_to_try(model)) > 1


def _engines_to_try(model: Model) -> list[tuple[EngineSpec, ModelFile]]:
    return [
        (spec, file)
        for spec, file in _engines_with_files(model)
        if model.settings.residency.engine in ("auto", spec.name) and spec.is_wanted(model.settings)
    ]


def _engines_with_files(model: Model) -> list[tuple[EngineSpec, ModelFile]]:
    return [
        (spec, file)
        for spec in ENGINES
        if (file := next((it for it in model.files if it.info.format in spec.formats), None))
    ]


def _why_alone_on_the_npu() -> str | None:
    if npu.guards_domains() is False:
        return f"NPU driver {npu.driver_version()} is safe with one model only; 0.9.8 takes several"
    return None


def _file_info(model: Model, file: ModelFile) -> ModelFileInfo:
    return ModelFileInfo(
        file.path, file.size, file.info, file.sees_images, model.settings, file.remote
    )


def _no_engine(model: Model) -> str:
    wanted = model.settings.residency.engine
    formats = " and ".join(file.info.format for file in model.files)
    who = "No engine here" if wanted == "auto" else f"It is held to {wanted}, but that never"
    return (
        f"{model.name} has only {formats} files. {who} runs those. Add a GGUF file under the "
        "same name, or see `rockling engine list` and the model's `engine` setting."
    )
