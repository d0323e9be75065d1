"""From what the owner asks for to a download, with all that can be refused at once refused."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from appliance.core.errors import InvalidRequestError
from appliance.core.units import format_size
from appliance.engines.registry import check_engine, keeps_checkpoints
from appliance.models.downloads.download import Download, DownloadSpec
from appliance.models.formats.filenames import ADAPTER_WEIGHTS, stem_of
from appliance.models.library import Library
from appliance.models.names import check_name, name_from, normalise
from appliance.models.quants import parse_precision, parse_quant
from appliance.models.records import name_taken
from appliance.models.sources.address import parse_source
from appliance.models.sources.file_list import FileList, RemoteFile, safe_name
from appliance.settings.model import Loading


class LocalFile(Struct, frozen=True):
    name: str
    size: Annotated[int, Meta(ge=0, le=2**50)]
    # With the name and size, tells a file that was imported before from a different one.
    modified: float = 0


def is_installed(library: Library, name: str, spec: DownloadSpec) -> bool:
    model = library.models.get(name)
    if model is None:
        return False
    files = model.files
    if spec.adapter:
        adapter = model.adapters.get(spec.adapter)
        files = [adapter] if adapter and adapter.scale == spec.scale else []
    return any((file.source or "") == spec.key and not file.problem for file in files)


def new_pull(
    library: Library, text: str, name: str | None, quant: str | None, awaited: Mapping[str, str]
) -> Download:
    """`awaited` has the names under which a restore expects sources, by their keys."""
    # An installed model's own name is a source too: apps pull what they mean to use.
    model = None if name or quant else library.find(text)
    if model and not model.problem:
        return Download(model.name, DownloadSpec(key=model.main_file.source or "", source=text))
    if model and model.name == normalise(text) and model.main_file.pull_again:
        name, text = model.name, model.main_file.pull_again
    source = parse_source(text, quant)
    spec = DownloadSpec(key=source.key, source=text, quant=quant)
    if name is None:
        installed = (model.name for model, _ in library.pulled_from(source.key))
        name = awaited.get(source.key) or next(installed, None)
    return Download(_choose_name(library, name, source.name, source.quant, spec), spec)


def new_import(
    library: Library,
    files: list[LocalFile],
    *,
    name: str | None,
    origin: str | None,
    quant: str | None,
    engine: str | None,
) -> Download:
    """`origin` is the name of the owner's file or folder."""
    if engine:
        check_engine(engine := engine.strip().lower())
    if keeps_checkpoints(engine) and any(file.name.endswith(".safetensors") for file in files):
        quant = parse_precision(quant) if quant else Loading().precision
        spec = DownloadSpec(key=_fingerprint(files, quant), engine=engine, precision=quant)
    else:
        quant = parse_quant(quant) if quant else None
        spec = DownloadSpec(key=_fingerprint(files, quant), quant=quant, engine=engine)
    file_list = _file_list_of(files, spec.quant)
    suggested = name_from(stem_of(Path(origin or files[0].name)))
    return Download(_choose_name(library, name, suggested, quant, spec), spec, file_list)


def new_adapter(
    library: Library, files: list[LocalFile], model: str, name: str | None, scale: float
) -> Download:
    file_list, base = _file_list_of(files, None), library.resolve(model)
    adapter = check_name(name or name_from(stem_of(Path(files[0].name))))
    takes_peft = any(file.info.format == "safetensors" for file in base.files)
    is_peft = takes_peft and any(file.name == ADAPTER_WEIGHTS for file in files)
    if not is_peft and (len(files) > 1 or files[0].name.endswith(".safetensors")):
        raise InvalidRequestError(
            "An adapter is one GGUF or RKLLM file, or a PEFT folder for a checkpoint on fastllm. "
            "For a GGUF model, convert the folder with llama.cpp's convert_lora_to_gguf.py."
        )
    spec = DownloadSpec(key=_fingerprint(files, None), adapter=adapter, scale=scale)
    taken = base.adapters.get(adapter)
    if taken and not taken.problem and not is_installed(library, base.name, spec):
        raise name_taken(adapter, f"another adapter of {base.name}")
    return Download(base.name, spec, file_list)


def _choose_name(
    library: Library, given: str | None, suggested: str, quant: str | None, spec: DownloadSpec
) -> str:
    def in_the_way(name: str) -> str | None:
        model = library.find(name)
        if model and name in model.aliases:
            return f"an alias of {model.name}"
        if not model or model.name != name or is_installed(library, name, spec):
            return None
        if model.remote:
            return "a model on another server"
        # A name that the owner gives may be meant to gain an NPU file beside its CPU file.
        return "another model" if given is None and not model.problem else None

    name = check_name(suggested if given is None else given)
    if given is None and quant and ":" not in name and in_the_way(name):
        name = f"{name}:{quant}"
    if holder := in_the_way(name):
        raise name_taken(name, holder)
    return name


def _file_list_of(files: list[LocalFile], quant: str | None) -> FileList:
    names = {safe_name(file.name) for file in files}
    if not files or len(names) < len(files):
        raise InvalidRequestError("`files` needs distinct names and their sizes.", param="files")
    remote = [RemoteFile(file.name, "", file.size, None) for file in files]
    return FileList(remote, f"Copying {format_size(sum(file.size for file in files))}.", quant)


def _fingerprint(files: list[LocalFile], quant: str | None) -> str:
    return f"import:{hashlib.sha256(repr((files, quant)).encode()).hexdigest()[:16]}"
