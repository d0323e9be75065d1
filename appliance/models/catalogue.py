"""The models that Rockling suggests, and which of them suit this machine."""

import functools
from importlib.resources import files
from typing import Literal

import msgspec

from appliance.engines.model_info import Kind
from appliance.models.sources.file_list import Machine
from appliance.settings.model import DEFAULT_CONTEXT

# How many voice commands each model was given in Home Assistant's published runs.
COMMANDS = 465


class Build(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # As installed: a checkpoint that is converted on arrival counts as "gguf".
    format: Literal["gguf", "rkllm", "ctranslate2", "onnx"]
    repository: str
    quant: str
    size: int
    soc: str | None = None
    # Where the tokenizer of an NPU build comes from.
    base_model: str | None = None
    # The limit that an NPU build was converted with, which only the runtime can read from it.
    context: int | None = None
    # Of writing, as published for `soc`.
    tokens_per_second: float | None = None

    def runs_on(self, machine: Machine) -> bool:
        return self.format in machine.formats and self.soc in (None, machine.soc)


class CatalogueEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Kind | Literal["vision"]
    good_for: str
    licence: str
    builds: tuple[Build, ...]
    commands_right: int | None = None

    def build_for(self, machine: Machine, quant: str | None = None) -> Build | None:
        """The first build that fits; failing that, the smallest that could run."""
        runnable = [build for build in self.builds if build.runs_on(machine)]
        if quant:
            # A GGUF repository holds more quantisations than the one that is listed.
            listed = [build for build in runnable if build.quant == quant]
            runnable = listed or [build for build in runnable if build.format == "gguf"]
        smallest = min(runnable, key=lambda build: build.size, default=None)
        return next((build for build in runnable if machine.fits(build.size)), smallest)


class Listed(CatalogueEntry, frozen=True, kw_only=True):
    # Of the build that a pull would choose here.
    size: int
    context: int | None
    tokens_per_second: float | None
    fits: bool
    recommended: bool
    recommended_for_voice: bool
    voice_percent: int | None


@functools.cache
def entries() -> list[CatalogueEntry]:
    text = files("appliance.models").joinpath("catalogue.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[CatalogueEntry]])["models"]


def find(name: str) -> CatalogueEntry | None:
    return next((entry for entry in entries() if entry.name == name), None)


def spelling_of(repository: str) -> str:
    """The repository's name with its capitals, if the catalogue has it."""
    known = (build.repository for entry in entries() for build in entry.builds)
    return next((name for name in known if name.lower() == repository.lower()), repository)


def context_limit(repository: str, soc: str | None) -> int | None:
    builds = (build for entry in entries() for build in entry.builds if build.soc == soc)
    return next((it.context for it in builds if it.repository.lower() == repository.lower()), None)


def listing(machine: Machine) -> list[Listed]:
    recommended, for_voice = _recommendation(machine), _for_voice(machine)
    builds = ((entry, entry.build_for(machine) or entry.builds[-1]) for entry in entries())
    return [
        Listed(
            **msgspec.structs.asdict(entry),
            size=build.size,
            context=build.context,
            tokens_per_second=build.tokens_per_second,
            fits=_fits(entry, machine),
            recommended=entry is recommended,
            recommended_for_voice=entry is for_voice,
            voice_percent=entry.commands_right and round(100 * entry.commands_right / COMMANDS),
        )
        for entry, build in builds
    ]


def _fits(entry: CatalogueEntry, machine: Machine) -> bool:
    build = entry.build_for(machine)
    return build is not None and machine.fits(build.size)


def _for_voice(machine: Machine) -> CatalogueEntry | None:
    """The best score, on the NPU if it can be, and there in a build known to hold a house."""

    def merit(entry: CatalogueEntry) -> tuple[bool, bool, int]:
        build = entry.build_for(machine)
        assert build
        is_roomy = (build.context or 0) >= DEFAULT_CONTEXT
        return build.format == "rkllm", is_roomy, entry.commands_right or 0

    able = (entry for entry in entries() if (entry.commands_right or 0) > COMMANDS / 2)
    return max((entry for entry in able if _fits(entry, machine)), key=merit, default=None)


def _recommendation(machine: Machine) -> CatalogueEntry | None:
    """The best chat model that leaves room for a long context or more, on the NPU if one does."""
    chat = [entry for entry in entries() if entry.kind == "chat" and _fits(entry, machine)]
    builds = [(entry, build) for entry in chat if (build := entry.build_for(machine))]
    for entry, build in sorted(builds, key=lambda pair: pair[1].format != "rkllm"):
        if machine.fits(build.size * 4 // 3):
            return entry
    return chat[-1] if chat else None
