"""What the daemon knows of this engine, and the memory that a model takes on it."""

from msgspec.structs import replace

from appliance.core.units import MB
from appliance.engines.protocol import Load
from appliance.engines.spec import EngineSpec, LoadEstimate, ModelFileInfo
from appliance.engines.speech import runtime
from appliance.engines.speech.install import install

# Beside the weights: the libraries, a recording's file, and the work on a window or a sentence.
_WORKING_BYTES = {"whisper": 250 * MB, "parakeet": 500 * MB, "piper": 250 * MB}
# The runtimes keep some weights a second time, packed for the processor.
_BYTES_PER_FILE_BYTE = 1.5


def _estimate(load: Load, file: ModelFileInfo, _total_memory: int) -> LoadEstimate:
    memory = int(file.size * _BYTES_PER_FILE_BYTE) + _WORKING_BYTES[file.info.architecture or ""]
    return LoadEstimate(replace(load, stamp=f"{load.stamp}+{runtime.stamp()}"), memory)


def _notes(file: ModelFileInfo) -> list[str]:
    info = file.info
    notes = [f"Its languages: {', '.join(info.languages)}."]
    if info.speakers:
        notes.append(f"Its speakers: {', '.join(info.speakers)}.")
    if info.architecture == "parakeet":
        notes.append(
            "Parakeet takes no prompt, so the house's names do not guide it. Rockling has been "
            "tested only with a tiny model of the same interface, not with its real weights."
        )
    return notes


SPEC = EngineSpec(
    name="speech",
    tasks=frozenset({"transcribe", "speak"}),
    formats=frozenset({"ctranslate2", "onnx"}),
    settings=frozenset({"threads"}),
    module=f"{__package__}.engine",
    unavailable_reason=runtime.unavailable_reason,
    rebuild_advice="The speech libraries need a newer processor than this one.",
    estimate=_estimate,
    weights_per_second=2e11,
    sees_images=False,
    notes=_notes,
    installers={"speech": install},
    libraries=lambda: ["speech"] if runtime.stamp() else [],
)
