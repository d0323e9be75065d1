"""The models that Rockling suggests, and which of them suit this machine."""

import functools
from importlib.resources import files
from typing import Literal

import msgspec

from appliance.engines.model_info import Kind
from appliance.models.sources.file_list import Machine


class Build(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # As installed: a checkpoint that is converted on arrival counts as "gguf".
    format: Literal["gguf", "rkllm", "ctranslate2", "onnx"]
    repository: str
    quant: str
    size: int
    soc: str | None = None
    # Where the tokenizer of an NPU build comes from.
    base_model: str | None = None

    def runs_on(self, machine: Machine) -> bool:
        return self.format in machine.formats and self.soc in (None, machine.soc)


class CatalogueEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Kind | Literal["vision"]
    good_for: str
    licence: str
    builds: tuple[Build, ...]

    def build_for(self, machine: Machine, quant: str | None = None) -> Build | None:
        """The first build that fits; failing that, the smallest that could run."""
        runnable = [build for build in self.builds if build.runs_on(machine)]
        if quant:
            # A GGUF repository holds more quantisations than the one that is listed.
            listed = [build for build in runnable if build.quant == quant]
            runnable = listed or [build for build in runnable if build.format == "gguf"]
        smallest = min(runnable, key=lambda build: build.size, default=None)
        return next((build for build in runnable if machine.fits(build.size)), smallest)


class Listed(CatalogueEntry, frozen=True):
    # Of the build that a pull would choose here.
    size: int
    fits: bool
    recommended: bool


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


def listing(machine: Machine) -> list[Listed]:
    recommended = _recommendation(machine)
    return [
        Listed(
            **msgspec.structs.asdict(entry),
            size=(entry.build_for(machine) or entry.builds[-1]).size,
            fits=_fits(entry, machine),
            recommended=entry is recommended,
        )
        for entry in entries()
    ]


def _fits(entry: CatalogueEntry, machine: Machine) -> bool:
    build = entry.build_for(machine)
    return build is not None and machine.fits(build.size)


def _recommendation(machine: Machine) -> CatalogueEntry | None:
    """The best chat model that leaves room for a long context or more, on the NPU if one does."""
    chat = [entry for entry in entries() if entry.kind == "chat" and _fits(entry, machine)]
    builds = [(entry, build) for entry in chat if (build := entry.build_for(machine))]
    for entry, build in sorted(builds, key=lambda pair: pair[1].format != "rkllm"):
        if machine.fits(build.size * 4 // 3):
            return entry
    return chat[-1] if chat else None
