"""Having model files inspected and converted in a child process, `inspector_process`."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from appliance.core.channel import Refused
from appliance.core.children import ChildGoneError, ChildTimeoutError, running_child
from appliance.core.errors import UnavailableError
from appliance.engines.model_info import ModelInfo
from appliance.engines.registry import spec_of

_MODULE = f"{__package__}.inspector_process"
# The child has a low priority, and a busy board may keep it waiting.
_INSPECTION_SECONDS = 120
# Between a conversion's reports of progress. Flushing gigabytes to an SD card makes none.
_SILENT_SECONDS = 900


class Inspect(Struct, frozen=True, tag=True):
    path: str


class Prepare(Struct, frozen=True, tag=True):
    """Turn the files in `folder` into one model, and leave only that model there."""

    folder: str
    # For the file that conversion writes.
    stem: str
    quant: str | None
    # Safetensors stay as they are, for an engine that runs them so.
    keep_checkpoint: bool = False


class Progress(Struct, frozen=True, tag=True):
    stage: str
    fraction: float


class Prepared(Struct, frozen=True, tag=True):
    weights: str
    companions: list[str]
    info: ModelInfo


async def inspect(paths: list[Path]) -> list[ModelInfo]:
    results: list[ModelInfo] = []
    while len(results) < len(paths):  # A file that kills or stalls the child costs only its result.
        async with running_child(_MODULE, ModelInfo, "inspection") as child:
            for path in paths[len(results) :]:
                try:
                    results.append(await child.ask(Inspect(str(path)), _INSPECTION_SECONDS))
                except ChildGoneError as gone:
                    problem = (
                        f"The process that read {path.name} {gone}. To try again, `touch` the file."
                    )
                    results.append(ModelInfo(format="unknown", problem=problem))
                    break
    return results


async def prepare(job: Prepare, on_progress: Callable[[Progress], None]) -> Prepared:
    async with running_child(_MODULE, Progress | Prepared | Refused, "conversion") as child:
        child.send(job)
        try:
            while isinstance(output := await child.answer(_SILENT_SECONDS), Progress):
                on_progress(output)
        except ChildGoneError as gone:
            advice = "Free some memory and repeat the command, or pull a GGUF build instead."
            if isinstance(gone, ChildTimeoutError):
                advice = "Check that the disk with the models answers, and repeat the command."
            elif gone.illegal_instruction:  # llama.cpp does the quantising.
                advice = spec_of("llamacpp").rebuild_advice
            raise UnavailableError(
                f"The process that converts the model {gone}. {advice}"
            ) from None
    assert isinstance(output, Prepared)
    return output
