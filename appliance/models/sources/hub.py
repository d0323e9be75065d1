"""From a Hugging Face repository to the files that suit this machine."""

from msgspec.structs import replace

from appliance.core.errors import BadModelError, ModelNotFoundError, RocklingError, UnsupportedError
from appliance.core.units import format_size
from appliance.models.formats.filenames import TOKENIZER_FILES, soc_in
from appliance.models.sources import variants
from appliance.models.sources.address import HubSource
from appliance.models.sources.checkpoint import has_checkpoint, resolve_checkpoint
from appliance.models.sources.file_list import FileList, Machine, RemoteFile
from appliance.models.sources.http import Reader, already_found
from appliance.models.sources.repository import Repository
from appliance.models.sources.variants import Variant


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


class _FileSelector:
    def __init__(
        self, repository: Repository, reader: Reader, machine: Machine, base_model: str | None
    ) -> None:
        self._repository = repository
        self._reader = reader
        self._machine = machine
        self._base_model = base_model

    async def of_file(self, path: str) -> FileList:
        build = variants.variant_of(self._repository.sizes, path)
        if path.lower().endswith(".gguf"):
            return self._gguf(build, "it was asked for", asked_for=True)
        if not path.lower().endswith(".rkllm"):
            raise BadModelError(
                f"{build.title} is not a GGUF or RKLLM file. Name one, or only the repository."
            )
        if not self._runs_on_npu(build):
            raise self._wrong_npu([build])
        return await self._rkllm(build, "it was asked for", asked_for=True)

    async def in_folder(self, folder: str, quant: str | None) -> FileList:
        """The NPU's build if there is one, else a GGUF file, else a checkpoint to convert."""
        sizes = {p: size for p, size in self._repository.sizes.items() if p.startswith(folder)}
        rkllms, ggufs = variants.variants(sizes, ".rkllm"), variants.variants(sizes, ".gguf")
        for_npu = [build for build in rkllms if self._runs_on_npu(build)]
        for_cpu = ggufs
        if quant:
            for_npu, for_cpu = (variants.with_quant(each, quant) for each in (for_npu, for_cpu))
        fitting = [build for build in for_npu if self._machine.fits(build.size)]
        if fitting or (for_npu and not for_cpu):
            why = f"it is built for the NPU of the {self._machine.soc}"
            build = variants.best_rkllm(fitting) if fitting else min(for_npu, key=lambda b: b.size)
            return await self._rkllm(build, why, asked_for=bool(quant))
        if for_cpu and quant:
            return self._gguf(for_cpu[0], f"it is the {quant} build", asked_for=True)
        if for_cpu:
            return self._gguf(*variants.best_gguf(for_cpu, self._machine), asked_for=False)
        if has_checkpoint(self._repository, folder):
            return await resolve_checkpoint(self._repository, folder, quant, self._machine)
        raise self._nothing_suits(ggufs, rkllms, quant)

    def _gguf(self, build: Variant, why: str, *, asked_for: bool) -> FileList:
        projector = variants.projector_for(self._repository.sizes, build.paths[0])
        return self._file_list(build, why, projector, [], asked_for)

    async def _rkllm(self, build: Variant, why: str, *, asked_for: bool) -> FileList:
        encoder = variants.encoder_for(self._repository.sizes, build.paths[0], self._machine.soc)
        folder = build.paths[0].removesuffix(build.title)
        tokenizer = await self._tokenizer(folder)
        file_list = self._file_list(build, why, encoder, tokenizer, asked_for)
        warning = " No tokenizer.json was found for it; `rockling show` says what that costs."
        return file_list if tokenizer else replace(file_list, reason=file_list.reason + warning)

    def _file_list(
        self, build: Variant, why: str, vision: str | None, extras: list[RemoteFile], asked: bool
    ) -> FileList:
        files = [self._repository.file(path) for path in build.paths]
        reason = f"Chose {build.title} ({format_size(build.size)}) because {why}."
        if vision:
            files.append(self._repository.file(vision))
            reason += f" {files[-1].name} comes along for images."
        reason += variants.memory_note(build.title, build.size, self._machine, asked_for=asked)
        return FileList(files + extras, reason)

    async def _tokenizer(self, folder: str) -> list[RemoteFile]:
        """An RKLLM file's own tokenizer and template cannot be read, so they are fetched."""
        names = ("config.json", *TOKENIZER_FILES)
        for place in (folder, ""):
            if f"{place}tokenizer.json" in self._repository.sizes:
                return self._repository.existing_files(place, names)
        if self._base_model:
            base = await Repository.open(self._reader, self._base_model)
            if "tokenizer.json" in base.sizes:
                await base.require_access(base.file("tokenizer.json"))
                return base.existing_files("", names)
        return []

    def _soc_of(self, build: Variant) -> str | None:
        return soc_in(f"{self._repository.name}/{build.paths[0]}")

    def _runs_on_npu(self, build: Variant) -> bool:
        return "rkllm" in self._machine.formats and self._soc_of(build) in (self._machine.soc, None)

    def _wrong_npu(self, builds: list[Variant]) -> RocklingError:
        if "rkllm" not in self._machine.formats:
            problem = "no engine here runs RKLLM files (`rockling engine list` says why)"
        else:
            problem = f"this machine has {self._machine.soc or 'no Rockchip chip'}"
        socs = " and ".join(sorted({self._soc_of(build) or "a Rockchip chip" for build in builds}))
        return UnsupportedError(
            f"That model is built for the NPU of {socs}, and {problem}. "
            "Pull a GGUF build of it instead."
        )

    def _nothing_suits(
        self, ggufs: list[Variant], rkllms: list[Variant], quant: str | None
    ) -> RocklingError:
        name = self._repository.name
        if usable := ggufs + [build for build in rkllms if self._runs_on_npu(build)]:
            offered = ", ".join(sorted({build.quant or build.title for build in usable}))
            return ModelNotFoundError(f"{name} has no {quant} build. Choose one of: {offered}.")
        if rkllms:
            return self._wrong_npu(rkllms)
        return BadModelError(
            f"{name} holds no GGUF file, RKLLM file or safetensors checkpoint there. "
            "Look for a build of this model with GGUF in its name."
        )
