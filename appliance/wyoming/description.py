"""The answer to `describe`, which Home Assistant asks twice a minute. It loads nothing."""

from typing import Any

from wyoming.info import (
    AsrModel,
    AsrProgram,
    Attribution,
    Info,
    TtsProgram,
    TtsVoice,
    TtsVoiceSpeaker,
)

from appliance import __version__
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.audio_models import usable

# Home Assistant knows the server by its first program's name, so both have this one for good.
_PROGRAM = "Rockling"
_MAKERS = {
    "whisper": Attribution("OpenAI", "https://github.com/openai/whisper"),
    "parakeet": Attribution("NVIDIA", "https://huggingface.co/nvidia"),
    "piper": Attribution("Piper", "https://huggingface.co/rhasspy/piper-voices"),
}


def describe(library: Library) -> Info:
    program: dict[str, Any] = {
        "name": _PROGRAM,
        "description": _PROGRAM,
        "attribution": Attribution(_PROGRAM, ""),
        "installed": True,
        "version": __version__,
    }
    info = Info()
    if models := [AsrModel(**_facts(model)) for model in usable(library, "transcription")]:
        info.asr.append(AsrProgram(**program, models=models))
    if voices := [_voice(model) for model in usable(library, "speech")]:
        info.tts.append(TtsProgram(**program, voices=voices, supports_synthesize_streaming=True))
    return info


def _voice(model: Model) -> TtsVoice:
    speakers = [TtsVoiceSpeaker(name) for name in model.main_file.info.speakers]
    return TtsVoice(**_facts(model), speakers=speakers or None)


def _facts(model: Model) -> dict[str, Any]:
    info = model.main_file.info
    return {
        "name": model.name,
        "description": model.name.removeprefix("piper-"),
        "attribution": _MAKERS[info.architecture or ""],
        "installed": True,
        "version": None,
        "languages": list(info.languages),
    }
