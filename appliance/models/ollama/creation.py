"""Making the model that a definition describes, from an installed model or from blobs."""

import asyncio
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.engines.model_info import ModelInfo
from appliance.models import disk, inspector
from appliance.models.downloads.assembly import Assembly
from appliance.models.downloads.installer import check_kind, described
from appliance.models.formats.filenames import flat_name, stem_of
from appliance.models.formats.registry import sniff
from appliance.models.library import Library
from appliance.models.model import Model, ModelFile
from appliance.models.names import check_name, name_from
from appliance.models.ollama.blobs import Blobs, absent, require_unused
from appliance.models.ollama.definition import Definition, sha256_in
from appliance.models.ollama.modelfile import looks_like_path
from appliance.models.prompt_formats import prompt_format
from appliance.models.quants import parse_quant
from appliance.models.records import name_taken
from appliance.models.sources.file_list import FileList, RemoteFile, safe_name
from appliance.store.tables import FileRow


@dataclass
class Creation:
    library: Library
    converter: asyncio.Lock
    name: str
    definition: Definition
    # Whether a model of that name gives way even if its weights are others.
    overwrites: bool
    load_advice: str | None = None
    # What it is busy with, for those who follow it.
    stage: str = field(default="checking", init=False)

    def __post_init__(self) -> None:
        """Refuses all that can be refused at once."""
        definition, self.name = self.definition, check_name(self.name)
        self._blobs = Blobs(self.library)
        self._changes = definition.settings()
        self._quant = parse_quant(definition.quantize) if definition.quantize else None
        if definition.jinja_template:
            self._changes["template"] = definition.jinja_template
        if bool(definition.base) == bool(definition.files):
            raise InvalidRequestError(
                "Give either `from`, a model's name, or `files`, the blobs of one.", param="from"
            )
        if looks_like_path(definition.base) and not self.library.find(definition.base):
            raise InvalidRequestError(
                f"FROM {definition.base[:200]} names a file that has not been sent. Check that it "
                "exists where the command runs.",
                param="from",
            )
        if len(definition.adapters) > 1 or any(".safetensors" in it for it in definition.adapters):
            raise InvalidRequestError(
                "ADAPTER takes one GGUF or RKLLM file. Convert a PEFT folder with llama.cpp's "
                "convert_lora_to_gguf.py.",
                param="adapters",
            )
        if (holder := self.library.find(self.name)) and self.name in holder.aliases:
            raise name_taken(self.name, f"an alias of {holder.name}")

    async def run(self) -> list[str]:
        """Returns what the owner should know. A base has to be installed by now."""
        definition, library = self.definition, self.library
        base = library.resolve(definition.base) if definition.base else None
        if base and base.problem:
            raise BadModelError(base.problem, param="from")
        if base and base.remote:
            await self._connect(base)
            return definition.notices()
        for sha256 in map(sha256_in, [*definition.files.values(), *definition.adapters.values()]):
            if not await self._blobs.has(sha256):
                raise absent(sha256)
        async with Assembly(library, self.name) as assembly:
            await self._assemble(assembly, base)
        return self._notices(library.resolve(self.name))

    async def _connect(self, base: Model) -> None:
        assert base.remote
        if self.definition.adapters or self._quant:
            raise InvalidRequestError(
                f"{base.name} runs on another server, so it cannot be adapted or quantised here."
            )
        present = self.library.models.get(self.name)
        if present and present.remote != base.remote and not self.overwrites:
            raise name_taken(self.name, "another model")
        await self.library.connect(self.name, base.remote, self._settings(base.changed_settings))

    async def _assemble(self, assembly: Assembly, base: Model | None) -> None:
        if base:
            kept, settings = await self._inherit(assembly, base), base.changed_settings
            weights = [file.info for file in base.files]
        else:
            info = await self._add_blobs(assembly, self.definition.files, None)
            kept, settings, weights = [], info.defaults, [info]
        if self.definition.adapters:
            await self._add_blobs(assembly, self.definition.adapters, weights)
            settings = settings | {"adapter": self._adapter}
        present = self.library.models.get(self.name)
        is_edit = present is not None and _has_the_weights(present, assembly, kept)
        if present and is_edit:
            kept += _other_adapters(present, assembly)
        await assembly.install(
            self._settings(settings),
            replaces=self.overwrites or is_edit,
            kept=kept,
            license_text=self.definition.license_text,
        )

    @property
    def _adapter(self) -> str | None:
        return next((name_from(stem_of(Path(it))) for it in self.definition.adapters), None)

    def _settings(self, inherited: dict[str, Any]) -> dict[str, Any]:
        return {name: it for name, it in (inherited | self._changes).items() if it is not None}

    async def _inherit(self, assembly: Assembly, base: Model) -> list[ModelFile]:
        """Returns the files that stay where they are, because the model is its own base."""
        kept = []
        if self._quant and not any(file.info.format == "gguf" for file in base.files):
            raise InvalidRequestError(
                f"{base.name} has no GGUF file to quantise.", param="quantize"
            )
        for adapter, file in base.usable_files:
            if adapter and adapter == self._adapter:
                continue
            if self._quant and not adapter and file.info.format == "gguf":
                folder = await assembly.new_folder()
                await disk.run(disk.link_or_copy, file.all_paths, folder)
                await self._prepare(assembly, folder, {}, None, file.info.license)
            elif base.name == self.name:
                kept.append(file)
            else:
                await assembly.share(file, adapter)
        return kept

    async def _add_blobs(
        self, assembly: Assembly, digests: dict[str, str], adapted: list[ModelInfo] | None
    ) -> ModelInfo:
        folder = await assembly.new_folder()
        taken = await self._gather(digests, folder)
        known = (it[0].load_advice for it in map(self._blobs.installed, taken.values()) if it)
        advice = next(filter(None, known), self.load_advice)
        row = await self._prepare(assembly, folder, taken, adapted, "")
        row.load_advice, row.adapter = advice, self._adapter if adapted else None
        return msgspec.convert(row.findings, ModelInfo)

    async def _gather(self, digests: dict[str, str], folder: Path) -> dict[str, str]:
        """Returns each file's SHA-256, by the name that it has got."""
        taken: dict[str, str] = {}
        for name, sha256 in _flat(digests).items():
            if twin := next((it for it in taken if taken[it] == sha256), None):
                await require_unused(folder / name)
                path = await disk.run(shutil.copyfile, folder / twin, folder / name)
            else:
                path = await self._blobs.take(sha256, folder / name)
            # Ollama's own blobs have no suffix, and a projector is known by it.
            if path.suffix != ".gguf" and await disk.run(sniff, path) == "gguf":
                await require_unused(suffixed := path.with_name(f"{path.name}.gguf"))
                path = await disk.run(path.rename, suffixed)
            taken[path.name] = sha256
        return taken

    async def _prepare(
        self,
        assembly: Assembly,
        folder: Path,
        digests: dict[str, str],
        adapted: list[ModelInfo] | None,
        license_text: str,
    ) -> FileRow:
        def on_progress(progress: inspector.Progress) -> None:
            self.stage = progress.stage

        quant = None if adapted else self._quant
        size = await disk.run(assembly.staging.held, folder.name)
        if converts := quant or any(name.endswith(".safetensors") for name in digests):
            whole = FileList([RemoteFile("", "", size, None)], "", quant or "f16")
            await disk.run(assembly.staging.open, folder.name, whole, 0)
        job = inspector.Prepare(str(folder), name_from(self.name), quant)
        async with self.converter if converts else nullcontext():
            prepared = await inspector.prepare(job, on_progress)
        check_kind(prepared.info, adapted)
        files = [RemoteFile(name, "", None, sha256) for name, sha256 in digests.items()]
        info = described(prepared, FileList(files, "", license=license_text))
        return await assembly.add(folder / prepared.weights, prepared.companions, info)

    def _notices(self, model: Model) -> list[str]:
        notices, info = self.definition.notices(), model.main_file.info
        template = self.definition.template.replace(" ", "").strip()
        if template not in ("", "{{.Prompt}}") and not self.definition.jinja_template:
            form = prompt_format(info.architecture, info.template, info.control_tokens)
            if form.learnt or model.settings.replying.template:
                notices.append("Its Go template gives way to the model's own.")
            else:
                notices.append(
                    "Its Go template cannot run here, and its file has none, so chats are put to "
                    f"it as plain text. Give it one in Jinja: rockling set {model.name} "
                    "template=@FILE"
                )
        if (context := model.context(model.main_file)) < model.settings.loading.context:
            notices.append(f"Its context is {context} tokens, the most that it was trained for.")
        return notices


def _has_the_weights(model: Model, assembly: Assembly, kept: list[ModelFile]) -> bool:
    """Or has lost its own. Links to one file, and copies of it, have one stamp."""
    stamps = {it.stamp for it in kept} | {it.stamp for it in assembly.staged.values()}
    return all(file.missing or file.stamp in stamps for file in model.files)


def _other_adapters(model: Model, assembly: Assembly) -> list[ModelFile]:
    """They still fit its weights, and the owner may have no other copy."""
    replaced = {file.adapter for file in assembly.staged.values()}
    return [file for name, file in model.adapters.items() if name not in replaced]


def _flat(digests: dict[str, str]) -> dict[str, str]:
    """For one folder. Of namesakes, the one at the top of a checkpoint counts."""
    deepest_first = sorted(digests, key=lambda name: -name.count("/"))
    return {safe_name(flat_name(name)): sha256_in(digests[name]) for name in deepest_first}
