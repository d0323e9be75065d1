"""The child process that opens model files: it inspects them and makes arrivals ready to run."""

import os
import shutil
from pathlib import Path

from msgspec.structs import replace

from appliance.core.channel import Channel
from appliance.core.errors import BadModelError, InvalidRequestError, storage_error
from appliance.core.state_file import sync
from appliance.engines.model_info import VISION_SUFFIXES, ModelInfo
from appliance.models import disk
from appliance.models.convert import pipeline
from appliance.models.convert.checkpoint import stored_tensors
from appliance.models.formats.filenames import parts_of, speech_companions
from appliance.models.formats.registry import MODEL_SUFFIXES, WEIGHT_FORMATS, inspect, sniff
from appliance.models.inspector import Inspect, Prepare, Prepared, Progress

_UNQUANTISED = ("f32", "f16", "bf16")


def prepare(job: Prepare, progress: pipeline.Progress) -> Prepared:
    folder = Path(job.folder)
    for leftover in folder.glob(".*/"):  # From a conversion that was killed.
        shutil.rmtree(leftover)
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    is_checkpoint = any(path.suffix == ".safetensors" for path in files)
    if is_checkpoint and job.keep_checkpoint:
        weights, companions = _as_it_is(folder, files)
    elif is_checkpoint and pipeline.is_whisper(folder):
        weights = pipeline.convert_whisper(folder, job.quant, progress)
        companions = [folder / name for name in speech_companions(weights.name)]
    elif is_checkpoint:
        quant = job.quant or pipeline.default_quant(folder)
        weights, companions = folder / f"{job.stem}.{quant}.gguf", []
        pipeline.convert(folder, weights, quant, progress)
    else:
        weights = _weights_among(files)
        companions = [path for path in files if path not in parts_of(weights)]
        if job.quant:
            weights = _as_quant(weights, job.quant, job.stem, progress)

    info = inspect(weights)
    if info.problem:
        raise BadModelError(info.problem)
    vision = sum(p.stat().st_size for p in companions if p.suffix.lower() in VISION_SUFFIXES)
    info = replace(info, vision_bytes=vision)
    kept = [*parts_of(weights), *companions]
    for path in kept:
        sync(path)
    for path in set(folder.iterdir()) - set(kept):
        path.unlink()
    sync(folder)
    return Prepared(weights.name, [path.name for path in companions], info)


def _as_it_is(folder: Path, files: list[Path]) -> tuple[Path, list[Path]]:
    """A checkpoint's first shard, and the files that go with it."""
    shards = sorted({tensor.file for tensor in stored_tensors(folder).values()})
    if not shards:
        raise BadModelError("The checkpoint holds no weights. Download or copy it again.")
    used = [path for path in files if path in shards or path.suffix != ".safetensors"]
    return shards[0], [path for path in used if path not in parts_of(shards[0])]


def _weights_among(files: list[Path]) -> Path:
    """The model among its accessories; failing that, the file that was meant to be it."""
    parts = {name for path in files for name in speech_companions(path.name)}
    candidates = [it for it in files if sniff(it) in WEIGHT_FORMATS and it.name not in parts]
    found = {first: inspect(first) for first in sorted({parts_of(path)[0] for path in candidates})}
    if problem := next(filter(None, (info.problem for info in found.values())), None):
        raise BadModelError(problem)
    models = [path for path, info in found.items() if info.kind != "projector"]
    if len(models) > 1:
        names = ", ".join(path.name for path in models)
        raise InvalidRequestError(f"These are several models: {names}. Import one at a time.")
    if models:
        return models[0]
    meant = [path for path in files if path.suffix in MODEL_SUFFIXES and path not in candidates]
    return (meant or files)[0]


def _as_quant(weights: Path, quant: str, stem: str, progress: pipeline.Progress) -> Path:
    info = inspect(weights)
    if info.problem or info.quant == quant:
        return weights
    if info.quant not in _UNQUANTISED:
        raise InvalidRequestError(
            f"{weights.name} is quantised already ({info.quant or info.format}), and doing "
            "so again would harm it. Leave out --quant, or start from an f16 file.",
            param="quant",
        )
    target = disk.unused_path(weights.parent, f"{stem}.{quant}", ".gguf")
    pipeline.quantize(weights, target, quant, progress)
    return target


def main() -> None:
    channel: Channel[Inspect | Prepare] = Channel(Inspect | Prepare)
    os.nice(10)  # Whoever is waiting for an answer comes first.

    def answer(job: Inspect | Prepare) -> ModelInfo | Prepared:
        if isinstance(job, Inspect):
            return inspect(Path(job.path))
        try:
            return prepare(job, lambda stage, done: channel.send(Progress(stage, done)))
        except OSError as error:
            raise storage_error(error) from None

    channel.serve(answer)


if __name__ == "__main__":
    main()
