"""Having model files inspected and converted in a child process, `inspector_process`."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from appliance.core.children import ChildGoneError, running_child
from appliance.core.errors import Failure, UnavailableError
from appliance.engines.model_info import ModelInfo
from appliance.engines.registry import spec_of

_MODULE = f"{__package__}.inspector_process"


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


class Refused(Struct, frozen=True, tag=True):
    failure: Failure


async def inspect(paths: list[Path]) -> list[ModelInfo]:
    results: list[ModelInfo] = []
    while len(results) < len(paths):  # A file that kills the child costs only its own result.
        async with running_child(_MODULE, ModelInfo, "inspection") as child:
            for path in paths[len(results) :]:
                child.send(Inspect(str(path)))
                try:
                    results.append(await child.receive())
                except ChildGoneError as gone:
                    problem = (
                        f"The process that read {path.name} {gone}. To try again, `touch` the file."
                    )
                    results.append(ModelInfo(format="unknown", problem=problem))
                    break
    return results


async def prepare(order: Prepare, on_progress: Callable[[Progress], None]) -> Prepared:
    async with running_child(_MODULE, Progress | Prepared | Refused, "conversion") as child:
        child.send(order)
        try:
            while isinstance(report := await child.receive(), Progress):
                on_progress(report)
        except ChildGoneError as gone:
            advice = "Free some memory and repeat the command, or pull a GGUF build instead."
            if gone.illegal_instruction:  # llama.cpp does the quantising.
                advice = spec_of("llamacpp").rebuild_advice
            raise UnavailableError(
                f"The process that converts the model {gone}. {advice}"
            ) from None
    if isinstance(report, Refused):
        raise report.failure.error()
    assert isinstance(report, Prepared)
    return report
