"""What can be learnt about a speech model from the files that describe it."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from appliance.core.audio import HIGHEST_RATE, LOWEST_RATE
from appliance.core.errors import BadModelError
from appliance.engines.model_info import ModelInfo
from appliance.models.convert.checkpoint import read_json, read_text, require_file
from appliance.models.formats.filenames import PARAKEET_ENCODER, WHISPER_WEIGHTS, speech_companions

_SMALLEST_MULTILINGUAL_VOCABULARY = 51865
# Version 2 knows English in 1,024 pieces, and version 3 these languages in 8,192.
_PARAKEET_LANGUAGES = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_PARAKEET_ENGLISH_PIECES = 2000

_Tag = Annotated[str, Meta(pattern=r"\A\w[\w/+-]{0,39}\Z")]
_Speaker = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,100}\Z")]


class _Token(Struct):
    content: str


class _Tokenizer(Struct):
    added_tokens: list[_Token]


class _Audio(Struct):
    sample_rate: Annotated[int, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)]


class _Language(Struct):
    code: _Tag


class _Espeak(Struct):
    # espeak-ng takes it for a file's path.
    voice: _Tag


class _Inference(Struct):
    length_scale: Annotated[float, Meta(ge=0.25, le=4)] = 1


class _VoiceConfig(Struct):
    audio: _Audio
    espeak: _Espeak
    inference: _Inference | None = None
    language: _Language | None = None
    phoneme_type: str = "espeak"
    num_speakers: int = 1
    speaker_id_map: Annotated[dict[_Speaker, int], Meta(max_length=10_000)] = {}

    def __post_init__(self) -> None:
        if not all(0 <= number < self.num_speakers for number in self.speaker_id_map.values()):
            raise ValueError("`speaker_id_map` has a speaker beyond `num_speakers`")


class _ParakeetConfig(Struct):
    model_type: str = ""


def inspect_whisper(path: Path) -> ModelInfo:
    if path.name != WHISPER_WEIGHTS:
        raise BadModelError(f"{path.name} has to keep its name, {WHISPER_WEIGHTS}. Rename it.")
    require_file(path.with_name("config.json"))
    vocabulary = read_json(path.with_name("vocabulary.json"), list[str])
    added = read_json(path.with_name("tokenizer.json"), _Tokenizer).added_tokens
    codes = (re.fullmatch(r"<\|([a-z]{2,3})\|>", token.content) for token in added)
    languages = sorted(code[1] for code in codes if code)
    is_multilingual = len(vocabulary) >= _SMALLEST_MULTILINGUAL_VOCABULARY
    return ModelInfo(
        format="ctranslate2",
        kind="transcription",
        architecture="whisper",
        quant="q8_0",
        vocabulary=len(vocabulary),
        languages=tuple(languages if is_multilingual else ["en"]),
        translates=is_multilingual,
    )


def inspect_onnx(path: Path) -> ModelInfo:
    if PARAKEET_ENCODER.fullmatch(path.name):
        return _parakeet(path)
    if not Path(f"{path}.json").exists():
        raise BadModelError(
            f"{path.name} is neither a Piper voice, which has {path.name}.json beside it, nor "
            "Parakeet's encoder. Rockling runs no other ONNX files."
        )
    config = read_json(Path(f"{path}.json"), _VoiceConfig)
    if config.phoneme_type not in ("espeak", "text"):
        raise BadModelError(
            f"This voice needs a phonemiser for {config.phoneme_type[:40]}, which the speech "
            "libraries lack. Choose another voice of that language."
        )
    language = config.language.code if config.language else config.espeak.voice
    return ModelInfo(
        format="onnx",
        kind="speech",
        architecture="piper",
        parameters=path.stat().st_size // 4,
        languages=(language.replace("_", "-"),),
        speakers=tuple(config.speaker_id_map),
    )


def _parakeet(path: Path) -> ModelInfo:
    for name in speech_companions(path.name):
        require_file(path.with_name(name))
    if read_json(path.with_name("config.json"), _ParakeetConfig).model_type != "nemo-conformer-tdt":
        raise BadModelError(
            f"{path.name} is not from a Parakeet TDT model. Try: rockling pull parakeet-tdt-0.6b-v2"
        )
    is_english = read_text(path.with_name("vocab.txt")).count("\n") < _PARAKEET_ENGLISH_PIECES
    return ModelInfo(
        format="onnx",
        kind="transcription",
        architecture="parakeet",
        quant="q8_0" if ".int8." in path.name else None,
        languages=("en",) if is_english else tuple(_PARAKEET_LANGUAGES.split()),
    )
