"""Speech models in the library: their ways in, the active ones, and Parakeet on a tiny model."""

import json
import os
import subprocess
import zipfile

import pytest

from appliance.core.errors import BadModelError
from appliance.models.formats.speech import inspect_onnx
from appliance.models.sources.address import parse_source
from appliance.models.voice_setup import setup_for
from tests.support import speech
from tests.support.daemon import ROCKLING, error_of
from tests.support.speech import VOICE, files_in, pull, silence, wav
from tests.support.tiny_parakeet import SENTENCES, write_parakeet

PARAKEET = "parakeet-tdt-0.6b-v2"


@pytest.fixture(scope="module")
def parakeet(tmp_path_factory):
    return write_parakeet(tmp_path_factory.mktemp("tiny") / "parakeet")


@pytest.fixture(scope="module")
def library(box, source, parakeet, tiny_file):
    """With a chat model too, and Parakeet to hear."""
    before = box.listed().keys()
    files = files_in(parakeet) | {"encoder-model.onnx": b"x"}
    source.add_repository(f"istupakov/{PARAKEET}-onnx", files)
    assert pull(box, PARAKEET)["state"] == "done"
    box.add("chat", tiny_file)
    assert active(box) == {"chat": "chat", "speech": VOICE, "transcription": "whisper-tiny"}
    box.admin.put("/active", json={"model": PARAKEET})
    yield box
    for name in box.listed().keys() - before:
        box.admin.delete(f"/models/{name}").raise_for_status()


@pytest.fixture
def voice_config(voices):
    return json.loads(voices[f"{speech.voice_file().name}.json"])


def transcribe(daemon, samples, **fields):
    response = daemon.http.post(
        "/v1/audio/transcriptions", files={"file": wav(samples)}, data=fields
    )
    return response.raise_for_status().json()


def active(daemon):
    return {model["kind"]: name for name, model in daemon.listed().items() if model["active"]}


def test_each_kind_has_its_own_active_model(library):
    first = {"chat": "chat", "speech": VOICE, "transcription": PARAKEET}
    assert active(library) == first
    assert "for transcription" in library.run("use", "whisper-tiny")
    library.admin.put("/active", json={"model": "chat"})
    assert active(library) == first | {"transcription": "whisper-tiny"}
    assert library.text("default")
    library.admin.put("/active", json={"model": first["transcription"]})
    assert active(library) == first


def test_speech_models_are_not_offered_for_chat(library):
    assert [it["name"] for it in library.http.get("/api/tags").json()["models"]] == ["chat:latest"]
    listed = library.http.get("/v1/models").json()["data"]
    assert [it["id"] for it in listed if "max_model_len" in it or "meta" in it] == ["chat"]
    assert "num_ctx" not in library.http.post("/api/show", json={"model": VOICE}).text
    assert "only speaks" in error_of(library.complete(VOICE), 400)["message"]
    assert set(library.get(f"/models/{VOICE}")["applicable_settings"]) & {"threads", "context"} == {
        "threads"
    }


def test_parakeet_gives_sentences_and_words_but_only_for_speech(library, command):
    timed = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    result = transcribe(library, silence(3) + command, **timed)
    assert [segment["text"].strip() for segment in result["segments"]] == SENTENCES
    assert [word["word"] for word in result["words"]] == ["Open", "the", "window.", "Thanks"]
    first, second, *_ = (word["start"] for word in result["words"])
    assert first > 2 and second - first == pytest.approx(0.16)
    assert transcribe(library, silence(3)) == {"text": ""}


def test_a_language_that_the_active_model_lacks_goes_to_one_that_has_it(library):
    transcribe(library, silence(1), language="de")
    assert library.get("/activity")[0]["model"] == "whisper-tiny"


def test_parakeet_is_imported_from_its_folder(library, parakeet):
    library.run("import", parakeet)
    assert library.listed()["parakeet"]["architecture"] == "parakeet"


def test_voices_that_cannot_work_say_why(library, source, voices, voice_config):
    files = {
        "de/de_DE-cut-low.onnx": voices[speech.voice_file().name][:9999],
        "de/de_DE-cut-low.onnx.json": json.dumps(voice_config).encode(),
        "zh/zh_CN-other-low.onnx": b"\x08",
        "zh/zh_CN-other-low.onnx.json": json.dumps(
            voice_config | {"phoneme_type": "pinyin"}
        ).encode(),
    }
    source.add_repository(speech.VOICES, files)
    assert "phonemiser" in pull(library, "piper-zh_CN-other-low")["error"]["message"]
    assert "no file" in pull(library, "piper-en_US-nobody-low")["error"]["message"]
    assert "Name one" in pull(library, "rhasspy/piper-voices")["error"]["message"]
    pull(library, "piper-de_DE-cut-low")
    response = library.http.post("/v1/audio/speech", json={"input": "Hi", "voice": "de_DE-cut-low"})
    assert "pull it again" in error_of(response, 422)["message"]


@pytest.mark.parametrize(
    "change",
    [
        {"espeak": {"voice": "../../en"}},
        {"inference": {"length_scale": 1e6}},
        {"language": {"code": "en\x1b[2J"}},
        {"speaker_id_map": {"Ann\x1b[2J": 0}},
        {"speaker_id_map": {"Ann": 7}},
    ],
)
def test_a_voices_description_is_not_trusted(tmp_path, voice_config, change):
    (voice := tmp_path / "a.onnx").touch()
    (tmp_path / "a.onnx.json").write_text(json.dumps(voice_config | change))
    with pytest.raises(BadModelError, match=next(iter(change))):
        inspect_onnx(voice)


@pytest.mark.parametrize(
    "typed",
    [
        "Piper-en-US-ljspeech-medium",
        "https://hf.co/rhasspy/piper-voices/blob/main/en/en_US-ljspeech-medium.onnx",
    ],
)
def test_a_voice_is_the_same_however_it_is_spelled(typed):
    assert parse_source(typed) == parse_source(VOICE)


@pytest.mark.parametrize("language", ["nb", "nb_NO", "nn-NO", "no"])
def test_norwegian_is_set_up_under_each_of_its_names(language):
    assert setup_for(language).name == "Norsk"


def test_the_daemon_loads_none_of_the_libraries_and_workers_report_to_nobody(library):
    speech.said(library, "Hello.")
    assert "runtimes/speech" not in str(library.worker(VOICE).parent().memory_maps())
    assert not library.worker(VOICE).net_connections("inet")
    speech_engine = next(it for it in library.get("/engines") if it["name"] == "speech")
    assert speech_engine["available"]


def test_a_wheel_that_differs_from_its_pin_is_refused_and_leaves_nothing(tmp_path):
    for pinned in speech.libraries().glob("*.dist-info"):
        wheel = tmp_path / f"{pinned.stem}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for name in ("METADATA", "WHEEL"):
                archive.write(pinned / name, f"{pinned.name}/{name}")
    ended = subprocess.run(
        [*ROCKLING, "engine", "install", "speech", "--from", wheel],
        env=os.environ | {"ROCKLING_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1 and "Expected" in ended.stderr and "Got" in ended.stderr
    assert not list((tmp_path / "home/runtimes/speech").iterdir())
