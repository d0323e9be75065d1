"""Which model a request for speech means. OpenAI's names stand for the active ones."""

import re
from typing import NamedTuple

from appliance.core.audio import Hints
from appliance.core.errors import InvalidRequestError, ModelNotFoundError
from appliance.engines.model_info import Kind
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.models.names import normalise
from appliance.serving.audio import cannot_hear

_ANY_MODEL = re.compile(r"|default|whisper-1|tts-1(-.*)?|gpt-.*(transcribe|tts).*")
_ANY_VOICE = (
    *("", "default", "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin"),
    *("nova", "onyx", "sage", "shimmer", "verse"),
)
_SUGGESTED: dict[Kind, str] = {
    "transcription": "whisper-base",
    "speech": "piper-en_US-ljspeech-medium",
}


class Voice(NamedTuple):
    model: str
    speaker: str | None = None


def usable(library: Library, role: Kind) -> list[Model]:
    """The active one first."""
    return [model for model in library.in_line(role) if not model.problem]


def language_code(tag: str | None) -> str | None:
    """`de` for de-AT, de_AT or DE."""
    code = re.split(r"[-_]", (tag or "").strip().lower())[0]
    return None if code in ("", "auto") else {"nb": "no"}.get(code, code)


def recogniser_for(library: Library, name: str, hints: Hints) -> str:
    """If the active one lacks the language, the next that has it."""
    models = _meant(library, name, "transcription")
    return next((it for it in models if not cannot_hear(it, hints)), models[0]).name


def voice_for(library: Library, model: str, voice: str, language: str | None = None) -> Voice:
    """`voice` may name a speaker of the model, or another model."""
    wanted, models = normalise(voice), _meant(library, model, "speech")
    for each in models:
        for speaker in each.main_file.info.speakers:
            if speaker.lower() == wanted:
                return Voice(each.name, speaker)
    named = library.find(wanted) or library.find(f"piper-{wanted}")
    if named and named.role == "speech":
        return Voice(named.name)
    if wanted in _ANY_VOICE:
        code = language_code(language)
        fitting = (it for it in models if code in map(language_code, it.main_file.info.languages))
        return Voice(next(fitting, models[0]).name)
    known = ", ".join(it.name for it in usable(library, "speech"))
    raise InvalidRequestError(
        f"There is no voice {voice[:80]!r}. Name one of {known}, a speaker of it, or alloy for "
        "the active one.",
        param="voice",
    )


def _meant(library: Library, name: str, role: Kind) -> list[Model]:
    named = library.find(name)
    if not _ANY_MODEL.fullmatch(normalise(name)) or (named and named.role == role):
        return [library.resolve(name)]
    if models := usable(library, role) or library.in_line(role):
        return models
    raise ModelNotFoundError(
        f"No model for {role} is installed. Set up voice in the panel, or run: "
        f"rockling pull {_SUGGESTED[role]}",
        param="model",
    )
