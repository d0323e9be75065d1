"""From a Hugging Face repository to the files that suit this machine."""

from dataclasses import dataclass
from posixpath import basename

from msgspec.structs import replace

from appliance.core.errors import BadModelError, ModelNotFoundError, RocklingError, UnsupportedError
from appliance.core.units import format_size
from appliance.models import catalogue
from appliance.models.convert.architectures import PULL_A_GGUF, architecture_of
from appliance.models.formats.filenames import (
    EMBEDDER_FILES,
    TOKENIZER_FILES,
    WEIGHTS,
    WEIGHTS_INDEX,
    soc_in,
)
from appliance.models.quants import QUANTS, parse_quant
from appliance.models.sources import speech, variants
from appliance.models.sources.address import HubSource
from appliance.models.sources.file_list import FileList, Machine, RemoteFile, safe_name
from appliance.models.sources.http import Reader, already_found
from appliance.models.sources.repository import Repository
from appliance.models.sources.variants import SMALL_MODEL, Variant, memory_note


async def resolve_hub(
    source: HubSource, reader: Reader, machine: Machine, base_model: str | None = None
) -> FileList:
    """`base_model` has the tokenizer of an NPU build, should the repository not say."""
    repository = await Repository.open(reader, source.repository, source.revision)
    path = repository.locate(source.path) if source.path else ""
    selector = _FileSelector(repository, reader, machine, base_model or repository.base_model)
    with already_found():
        if path in repository.sizes:
            file_list = await selector.of_file(path)
        else:
            file_list = await selector.in_folder(path and f"{path}/", source.quant)
        await repository.require_access(file_list.files[0])
    return replace(file_list, pinned=repository.pinned)


@dataclass(frozen=True)
class _FileSelector:
    repository: Repository
    reader: Reader
    machine: Machine
    base_model: str | None

    async def of_file(self, path: str) -> FileList:
        build = variants.variant_of(self.repository.sizes, path)
        if path.lower().endswith(".gguf"):
            return self._gguf(build, "it was asked for", asked_for=True)
        if path.endswith(".onnx"):
            return speech.resolve_onnx(self.repository, path, self.machine)
        if not path.lower().endswith(".rkllm"):
            raise BadModelError(
                f"{build.title} is not a GGUF or RKLLM file. Name one, or only the repository."
            )
        if not self._runs_on_npu(build):
            raise self._wrong_npu([build])
        return await self._rkllm(build, "it was asked for", asked_for=True)

    async def in_folder(self, folder: str, quant: str | None) -> FileList:
        """The NPU's build if there is one, else a GGUF file, else a checkpoint to convert."""
        sizes = {p: size for p, size in self.repository.sizes.items() if p.startswith(folder)}
        rkllms, ggufs = variants.variants(sizes, ".rkllm"), variants.variants(sizes, ".gguf")
        for_npu = [build for build in rkllms if self._runs_on_npu(build)]
        for_cpu = ggufs
        if quant:
            for_npu, for_cpu = (variants.with_quant(each, quant) for each in (for_npu, for_cpu))
        fitting = [build for build in for_npu if self.machine.fits(build.size)]
        if fitting or (for_npu and not for_cpu):
            why = f"it is built for the NPU of the {self.machine.soc}"
            build = variants.best_rkllm(fitting) if fitting else min(for_npu, key=lambda b: b.size)
            return await self._rkllm(build, why, asked_for=bool(quant))
        if for_cpu and quant:
            return self._gguf(for_cpu[0], f"it is the {quant} build", asked_for=True)
        if for_cpu:
            return self._gguf(*variants.best_gguf(for_cpu, self.machine), asked_for=False)
        if folder + WEIGHTS in sizes or folder + WEIGHTS_INDEX in sizes:
            return await _resolve_checkpoint(self.repository, folder, quant, self.machine)
        if onnx := speech.onnx_model_among(sizes):
            return speech.resolve_onnx(self.repository, onnx, self.machine)
        raise self._nothing_suits(ggufs, rkllms, quant)

    def _gguf(self, build: Variant, why: str, *, asked_for: bool) -> FileList:
        projector = variants.projector_for(self.repository.sizes, build.paths[0])
        return self._file_list(build, why, projector, [], asked_for)

    async def _rkllm(self, build: Variant, why: str, *, asked_for: bool) -> FileList:
        encoder = variants.encoder_for(self.repository.sizes, build.paths[0], self.machine.soc)
        folder = build.paths[0].removesuffix(basename(build.paths[0]))
        tokenizer = await self._tokenizer(folder)
        file_list = self._file_list(build, why, encoder, tokenizer, asked_for)
        limit = catalogue.context_limit(self.repository.name, self.machine.soc)
        file_list = replace(file_list, context_limit=limit)
        warning = " No tokenizer.json was found for it; `rockling show` says what that costs."
        return file_list if tokenizer else replace(file_list, reason=file_list.reason + warning)

    def _file_list(
        self, build: Variant, why: str, vision: str | None, extras: list[RemoteFile], asked: bool
    ) -> FileList:
        files = [self.repository.file(path) for path in build.paths]
        reason = f"Chose {build.title} ({format_size(build.size)}) because {why}."
        if vision:
            files.append(self.repository.file(vision))
            reason += f" {files[-1].name} comes along for images."
        reason += memory_note(build.title, build.size, self.machine, asked_for=asked)
        return FileList(files + extras, reason)

    async def _tokenizer(self, folder: str) -> list[RemoteFile]:
        """An RKLLM file's own tokenizer and template cannot be read, so they are fetched."""
        names = ("config.json", *TOKENIZER_FILES)
        for place in (folder, ""):
            if f"{place}tokenizer.json" in self.repository.sizes:
                return self.repository.existing_files(place, names)
        if self.base_model:
            base = await Repository.open(self.reader, self.base_model)
            if "tokenizer.json" in base.sizes:
                await base.require_access(base.file("tokenizer.json"))
                return base.existing_files("", names)
        return []

    def _soc_of(self, build: Variant) -> str | None:
        return soc_in(f"{self.repository.name}/{build.paths[0]}")

    def _runs_on_npu(self, build: Variant) -> bool:
        return "rkllm" in self.machine.formats and self._soc_of(build) in (self.machine.soc, None)

    def _wrong_npu(self, builds: list[Variant]) -> RocklingError:
        if "rkllm" not in self.machine.formats:
            problem = "no engine here runs RKLLM files (`rockling engine list` says why)"
        else:
            problem = f"this machine has {self.machine.soc or 'no Rockchip chip'}"
        socs = " and ".join(sorted({self._soc_of(build) or "a Rockchip chip" for build in builds}))
        return UnsupportedError(
            f"That model is built for the NPU of {socs}, and {problem}. "
            "Pull a GGUF build of it instead."
        )

    def _nothing_suits(
        self, ggufs: list[Variant], rkllms: list[Variant], quant: str | None
    ) -> RocklingError:
        name = self.repository.name
        if usable := ggufs + [build for build in rkllms if self._runs_on_npu(build)]:
            offered = ", ".join(sorted({build.quant or build.title for build in usable}))
            return ModelNotFoundError(f"{name} has no {quant} build. Choose one of: {offered}.")
        if rkllms:
            return self._wrong_npu(rkllms)
        return BadModelError(
            f"{name} holds no GGUF file, RKLLM file or safetensors checkpoint there. "
            "Look for a build of this model with GGUF in its name."
        )


async def _resolve_checkpoint(
    repository: Repository, folder: str, asked: str | None, machine: Machine
) -> FileList:
    """The files that converting a safetensors checkpoint needs, and no others."""
    quant = parse_quant(asked) if asked else None
    config = await repository.read_json(f"{folder}config.json")
    if config.get("model_type") == "whisper":
        weights = await _checkpoint_weights(repository, folder)
        return speech.resolve_whisper(repository, folder, weights, quant, machine)
    architecture = architecture_of(config)
    if f"{folder}tokenizer.json" not in repository.sizes:
        raise BadModelError(
            f"{repository.name} has no tokenizer.json, which conversion needs. {PULL_A_GGUF}"
        )
    weights = await _checkpoint_weights(repository, folder)
    size = sum(file.size or 0 for file in weights)
    is_16_bit = (config.get("dtype") or config.get("torch_dtype")) in ("float16", "bfloat16")
    parameters = repository.parameters or size // (2 if is_16_bit else 4)
    if quant:
        why = ""
    elif architecture.quant:
        quant, why = architecture.quant, ", since fewer bits would shift its results"
    elif parameters < SMALL_MODEL and machine.fits(_converted_size(parameters, "q8_0")):
        quant, why = "q8_0", ", since a model this small loses too much at 4 bits"
    else:
        quant, why = "q4_0", ", which is fast and small"
    converted = _converted_size(parameters, quant)
    note = memory_note(f"{repository.name} as {quant}", converted, machine, asked_for=bool(asked))
    descriptions = repository.existing_files(
        folder, ("config.json", *TOKENIZER_FILES, *EMBEDDER_FILES)
    )
    return FileList(
        [*descriptions, *weights],
        f"Chose the safetensors checkpoint of {repository.name} ({format_size(size)}), "
        f"to be converted to {quant}{why}.{note}",
        quant,
    )


async def _checkpoint_weights(repository: Repository, folder: str) -> list[RemoteFile]:
    if folder + WEIGHTS in repository.sizes:
        return [repository.file(folder + WEIGHTS)]
    weight_map = (await repository.read_json(folder + WEIGHTS_INDEX)).get("weight_map")
    names = weight_map.values() if isinstance(weight_map, dict) else []
    shards = sorted(set(map(str, names)))
    if not shards or not all(shard.endswith(".safetensors") for shard in shards):
        raise BadModelError(
            f"{WEIGHTS_INDEX} of {repository.name} does not list safetensors files. {PULL_A_GGUF}"
        )
    return [repository.file(folder + safe_name(name)) for name in (WEIGHTS_INDEX, *shards)]


def _converted_size(parameters: int, quant: str) -> int:
    return int(parameters * QUANTS[quant] / 8)
