"""Choosing among the many builds of one model in a repository. No I/O."""

import re
from collections.abc import Iterator, Mapping
from posixpath import basename, dirname

import msgspec

from appliance.core.errors import NoMemoryError
from appliance.core.units import format_size
from appliance.models.formats.filenames import all_parts, quant_in, soc_in, whole_name
from appliance.models.quants import QUANTS
from appliance.models.sources.file_list import Machine

# Below this many parameters, 4 bits cost noticeable quality and save little.
SMALL_MODEL = 2_000_000_000

_FOUR_BITS = ("q4_k_m", "q4_k_s", "q4_0", "iq4_nl", "iq4_xs", "q4_k_xl", "q4_1")
_FINER = ("q5_k_m", "q5_k_s", "q5_0", "q6_k", "q8_0")
_PROJECTOR_QUANTS = ("q8_0", "f16", "bf16")
_PROJECTOR = re.compile(r"(mmproj|projector)[^/]*\.gguf$")
_NOT_A_MODEL = re.compile(r"mmproj|projector|^imatrix|imatrix\.gguf$|^(mtp|draft)[-_.]")


class Variant(msgspec.Struct, frozen=True):
    """One build: a file, or all parts of a split one."""

    paths: list[str]
    size: int
    quant: str | None

    @property
    def title(self) -> str:
        return whole_name(basename(self.paths[0]))


def variants(sizes: Mapping[str, int], suffix: str) -> list[Variant]:
    """The builds in one format, plainest name first."""
    first_parts = {
        whole_name(path): path
        for path in sorted(sizes, key=lambda path: (len(path), path))
        if path.lower().endswith(suffix) and not _NOT_A_MODEL.search(basename(path).lower())
    }
    return [variant_of(sizes, path) for path in first_parts.values()]


def variant_of(sizes: Mapping[str, int], path: str) -> Variant:
    parts = all_parts(path)
    return Variant(parts, sum(sizes.get(part, 0) for part in parts), quant_in(path))


def with_quant(builds: list[Variant], quant: str) -> list[Variant]:
    exact = [build for build in builds if build.quant == quant]
    return exact or [build for build in builds if build.quant == f"ud-{quant}"]


def best_gguf(builds: list[Variant], machine: Machine) -> tuple[Variant, str]:
    """The build to take when none was asked for, and why."""
    if len(builds) == 1:
        return builds[0], "it is the only GGUF model there"
    fitting = [build for build in builds if machine.fits(build.size)]
    passed_over = False
    for quant, why in _preferences(builds, machine):
        if found := with_quant(fitting, quant):
            return found[0], "the usual choice would not fit in memory" if passed_over else why
        passed_over |= bool(with_quant(builds, quant))
    if coarse := [build for build in fitting if re.search(r"q\d", build.quant or "")]:
        return max(coarse, key=lambda build: build.size), "it is the most precise that fits"
    return min(builds, key=lambda build: build.size), "it is the smallest there"


def best_rkllm(builds: list[Variant]) -> Variant:
    """Grouped weights, which hybrids mix in, decode slower; opt-1 is the accurate build."""

    def drawbacks(build: Variant) -> tuple[bool, bool, bool, int]:
        name = build.title.lower()
        hybrid = re.search(r"hybrid[-_]ratio[-_](?!0\.0)", name)
        return "_g" in (build.quant or "_g"), bool(hybrid), "opt-0" in name, build.size

    return min(builds, key=drawbacks)


def projector_for(sizes: Mapping[str, int], model: str) -> str | None:
    """The vision projector nearest to `model`, at 8 bits if it is offered so."""

    def rank(path: str) -> tuple[bool, int, int]:
        quant = quant_in(basename(path)) or ""
        place = (*_PROJECTOR_QUANTS, quant).index(quant)
        return dirname(path) != dirname(model), place, sizes[path]

    projectors = (path for path in sizes if path != model and _PROJECTOR.search(path.lower()))
    return min(projectors, key=rank, default=None)


def encoder_for(sizes: Mapping[str, int], model: str, soc: str | None) -> str | None:
    """The image encoder nearest to `model`, in its lowest resolution, which is the fastest."""

    def rank(path: str) -> tuple[bool, list[int]]:
        numbers = [int(number) for number in re.findall(r"[0-9]{1,9}", basename(path))]
        return dirname(path) != dirname(model), numbers

    encoders = (path for path in sizes if path.lower().endswith(".rknn"))
    return min((path for path in encoders if soc_in(path) in (soc, None)), key=rank, default=None)


def memory_note(title: str, size: int, machine: Machine, *, asked_for: bool) -> str:
    """A warning if the model is too large; a refusal if it is hopeless and was not asked for."""
    if machine.fits(size):
        return ""
    figures = f"takes {format_size(size)}, and models may use {format_size(machine.memory)} here"
    if size > machine.memory and not asked_for:
        raise NoMemoryError(
            f"{title} {figures}. Choose a smaller model, or name a quantisation with --quant "
            "to download it all the same."
        )
    return f" It may not load: it {figures}."


def _preferences(builds: list[Variant], machine: Machine) -> Iterator[tuple[str, str]]:
    if any(_is_small_model(build) for build in builds):
        yield "q8_0", "a model this small loses too much at 4 bits"
    if machine.soc:
        yield "q4_0", "q4_0 is the fastest format on this chip's CPU"
    for quant in _FOUR_BITS:
        yield quant, "4 bits are the best balance of speed and quality"
    for quant in _FINER:
        yield quant, "it is the nearest to 4 bits that is offered"


def _is_small_model(build: Variant) -> bool:
    bits = QUANTS.get(build.quant or "")
    return bits is not None and build.size * 8 / bits < SMALL_MODEL
