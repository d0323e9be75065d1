"""The files of a speech model in a Hugging Face repository."""

from collections.abc import Iterable
from posixpath import basename

from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.units import format_size
from appliance.models.formats.filenames import PARAKEET_ENCODER, speech_companions
from appliance.models.quants import whisper_quant
from appliance.models.sources.file_list import FileList, Machine, RemoteFile
from appliance.models.sources.repository import Repository


def onnx_model_among(paths: Iterable[str]) -> str | None:
    """Parakeet's 8-bit encoder, or the only voice."""
    paths = set(paths)
    encoders = [path for path in paths if PARAKEET_ENCODER.fullmatch(basename(path))]
    voices = [path for path in paths if path.endswith(".onnx") and f"{path}.json" in paths]
    if len(voices) > 1:
        raise InvalidRequestError(
            f"There are {len(voices)} voices. Name one, as in: "
            f"rockling pull piper-{basename(min(voices)).removesuffix('.onnx')}"
        )
    return next(iter(voices + [path for path in sorted(encoders) if ".int8." in path]), None)


def resolve_onnx(repository: Repository, path: str, machine: Machine) -> FileList:
    require_engine(machine)
    name = basename(path)
    names = (name, *speech_companions(name))
    files = [repository.file(path.removesuffix(name) + it) for it in names]
    size = format_size(sum(file.size or 0 for file in files))
    return FileList(files, f"Chose {name} and the files that go with it ({size}).")


def resolve_whisper(
    repository: Repository,
    folder: str,
    weights: list[RemoteFile],
    quant: str | None,
    machine: Machine,
) -> FileList:
    require_engine(machine)
    described = [repository.file(folder + name) for name in ("config.json", "tokenizer.json")]
    described += repository.existing_files(folder, ("generation_config.json",))
    size = format_size(sum(file.size or 0 for file in weights))
    reason = f"Chose the checkpoint of {repository.name} ({size}), to be converted to 8 bits."
    return FileList([*described, *weights], reason, whisper_quant(quant))


def require_engine(machine: Machine) -> None:
    if "onnx" not in machine.formats:
        raise UnsupportedError(
            "A speech model needs the speech libraries. First run: rockling engine install speech"
        )
