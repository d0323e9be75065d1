"""OpenAI's audio routes, driven by the official client, on real Whisper and Piper."""

import base64
import io
import itertools
import json
import re
from pathlib import Path

import numpy as np
import openai
import pytest
from PIL import Image

from appliance.core.units import MB
from tests.support.daemon import error_of, eventually
from tests.support.speech import VOICE, recoded, said, silence, wav, words_of

HEARD = {"open", "window", "room"}


def transcribe(box, content, **fields):
    fields = {"model": "whisper-1", "language": "en"} | fields
    return box.openai.audio.transcriptions.create(file=("audio.bin", content), **fields)


def post(box, content, **fields):
    return box.http.post("/v1/audio/transcriptions", files={"file": content}, data=fields)


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.fixture(scope="module")
def two_sentences(box, command):
    """Far enough apart to be two windows."""
    return wav(silence(1) + command + silence(4) + said(box, "The weather is very nice today."))


def test_what_is_spoken_is_heard_and_never_logged(box, command):
    assert words_of(transcribe(box, wav(command), language=openai.omit).text) >= HEARD
    assert "window" not in box.log


def test_the_owner_can_record_the_words(box):
    box.admin.put("/recording", json={"requests": 2}).raise_for_status()
    heard = transcribe(box, wav(said(box, "Good morning."))).text
    texts = [box.get(f"/activity/{it}")["text"] for it in box.get("/recording")["recorded"]]
    assert [(it["role"], it["text"].strip()) for [it] in texts] == [
        ("spoken", "Good morning."),
        ("heard", heard),
    ]


@pytest.mark.parametrize(("container", "codec"), [("webm", "libopus"), ("ipod", "aac")])
def test_what_browsers_and_phones_record_is_known_by_its_content(box, command, container, codec):
    assert words_of(transcribe(box, recoded(wav(command), container, codec)).text) >= HEARD


@pytest.mark.parametrize(
    ("form", "media_type", "start"),
    [
        (openai.omit, "audio/mpeg", b"ID3"),
        ("opus", "audio/ogg", b"OggS"),
        ("aac", "audio/aac", b"\xff\xf1"),
        ("flac", "audio/flac", b"fLaC"),
        ("wav", "audio/wav", b"RIFF"),
    ],
)
def test_each_format_holds_all_the_sentences(box, form, media_type, start):
    spoken = box.openai.audio.speech.create(
        model="tts-1", voice="alloy", input="Good morning. Open the window.", response_format=form
    )
    assert spoken.response.headers["content-type"] == media_type
    assert spoken.content.startswith(start)
    assert words_of(transcribe(box, spoken.content).text) >= {"morning", "window"}


def test_speech_is_streamed_by_the_sentence_and_follows_the_speed(box):
    def sentences(speed):
        with box.openai.audio.speech.with_streaming_response.create(
            model=VOICE,
            voice={"id": "en_US-ljspeech-medium"},
            input="It is 21.5 °C in here. That is **warm**! 🙂",
            speed=speed,
            response_format="pcm",
            stream_format="sse",
        ) as response:
            *deltas, done = (json.loads(line[6:]) for line in response.iter_lines() if line)
        assert done["type"] == "speech.audio.done"
        return [len(base64.b64decode(delta["audio"])) for delta in deltas]

    usual, fast = sentences(1), sentences(2)
    assert len(usual) == 2 and sum(fast) < 0.8 * sum(usual)


def test_text_in_double_brackets_is_read_as_words(box):
    spoken = said(box, "[[Please open the window in the living room.]]")
    assert words_of(transcribe(box, wav(spoken)).text) >= HEARD


def test_times_count_from_the_start_of_the_recording(box, command, two_sentences):
    second_begins = 1 + len(command) / 48_000 + 4
    result = transcribe(
        box, two_sentences, response_format="verbose_json", timestamp_granularities=["word"]
    )
    assert (result.language, result.duration) == (
        "en",
        pytest.approx(len(two_sentences) / 48_000, abs=0.05),
    )
    assert result.segments[0].start == pytest.approx(1, abs=0.6)
    assert result.segments[-1].start == pytest.approx(second_begins, abs=0.6)
    assert [word.word for word in result.words] == result.text.split()
    assert all(a.start <= a.end <= b.start for a, b in itertools.pairwise(result.words))
    assert second_begins + 0.5 < result.words[-1].start < result.duration


def test_subtitles_and_plain_text(box, command, two_sentences):
    srt = transcribe(box, two_sentences, response_format="srt")
    vtt, text = (transcribe(box, wav(command), response_format=form) for form in ("vtt", "text"))
    assert re.fullmatch(r"(\d\n00:00:\d\d,\d{3} --> 00:00:\d\d,\d{3}\n\S.*\n\n){2,}", srt)
    assert re.fullmatch(r"WEBVTT\n\n(00:00:\d\d\.\d{3} --> 00:00:\d\d\.\d{3}\n\S.*\n\n)+", vtt)
    assert words_of(text) >= HEARD and "today" in srt


def test_a_streamed_transcript_adds_up(box, two_sentences):
    *deltas, done = transcribe(box, two_sentences, stream=True)
    assert len(deltas) == 2 and "".join(event.delta for event in deltas) == done.text
    assert done.type == "transcript.text.done"


def test_speech_without_a_long_pause_goes_on_over_several_windows(box):
    story = (
        "In the morning we walked down to the river. The water was cold and very clear. A man in a "
        "small boat sold us some fish. Later the children played in the garden. Their mother read "
        "a book under an old tree. At night it began to rain, and the wind grew strong. We closed "
        "all the doors and made a fire. Nobody wanted to go to bed. My brother told a long story "
        "about the mountains. Then the house was quiet until the summer came."
    )
    result = transcribe(box, wav(said(box, story)), response_format="verbose_json")
    assert result.duration > 29 and result.segments[-1].end > result.duration - 2
    assert len(words_of(story) - words_of(result.text)) <= 6


def test_a_translation_is_in_english(box, command):
    result = box.openai.audio.translations.create(file=wav(command), model="whisper-1")
    assert "window" in words_of(result.text)


def test_a_prompt_decides_the_spelling(box):
    recording = wav(said(box, "Turn on the light in Erik's room."))
    for name in ("Erik", "Eric"):
        prompt = f"Turn off the light in {name}'s room. This is {name}'s room."
        assert name in transcribe(box, recording, prompt=prompt).text


def test_a_quiet_speaker_is_heard(box, command):
    whispered = (np.frombuffer(command, "<i2") // 200).astype("<i2").tobytes()
    assert words_of(transcribe(box, wav(whispered)).text) >= HEARD


def test_a_sentence_that_takes_long_to_say_keeps_the_voice_within_its_memory(box):
    assert len(said(box, "777777777 " * 3)) > len(silence(15))
    assert peak_memory(box.worker(VOICE)) < box.loaded()[VOICE]["memory"]


def test_a_huge_cover_is_not_decoded(box):
    Image.new("RGBA", (6000, 6000)).save(png := io.BytesIO(), "PNG", compress_level=1)
    picture = b"\0image/png\0\3\0" + png.getvalue()
    frame = b"APIC" + len(picture).to_bytes(4) + b"\0\0" + picture
    tag = b"ID3\3\0\0" + bytes(len(frame) >> bits & 127 for bits in (21, 14, 7, 0)) + frame
    mp3 = recoded(wav(silence(1)), "mp3", "libmp3lame")
    assert transcribe(box, mp3).text == ""
    Path(f"/proc/{(worker := box.worker('whisper-tiny')).pid}/clear_refs").write_text("5")
    before = peak_memory(worker)
    assert transcribe(box, tag + mp3).text == ""
    assert peak_memory(worker) - before < 50 * MB


def test_silence_and_noise_give_no_words(box):
    noise = np.random.default_rng(1).normal(0, 3000, 5 * 24_000).astype("<i2").tobytes()
    for samples in (silence(3), noise):
        assert transcribe(box, wav(samples), prompt="Kitchen light").text == ""


def test_open_webui_finds_the_voices(box):
    assert box.http.get("/v1/audio/voices").json()["voices"][0]["id"] == VOICE
    listed = [model["id"] for model in box.http.get("/v1/audio/models").json()["models"]]
    assert listed == [VOICE, "whisper-tiny"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"Dear diary, " * 500, "not audio"),
        (np.random.default_rng(0).bytes(50_000), "The file"),
        (wav(b""), "The file"),
        (wav(bytes(20_000), rate=1), "The"),
        (b"ffconcat version 1.0\nfile absent.wav\n", "not audio"),
    ],
    ids=["empty", "text", "random", "header", "one-hertz", "playlist"],
)
def test_what_is_no_recording_is_refused_and_harms_no_worker(box, command, content, complaint):
    post(box, wav(silence(0.1)))
    worker = box.worker("whisper-tiny")
    for stream in ("false", "true"):
        response = post(box, content, stream=stream)
        assert response.status_code in (400, 413)
        error = response.json()["error"]
        assert complaint in error["message"] and error["param"] == "file"
    assert box.worker("whisper-tiny") == worker


def test_a_recording_that_was_cut_off_is_heard_as_far_as_it_goes(box, command):
    content = recoded(wav(command + silence(1) + command), "webm", "libopus")
    assert "window" in words_of(transcribe(box, content[: len(content) * 2 // 3]).text)


def test_the_limits_are_named(box):
    box.configure(max_audio_minutes=1, max_body_mb=1, max_speech_characters=20)
    try:
        long = post(box, wav(silence(61, 8000), 8000))
        large = post(box, wav(silence(30)))
        wordy = box.http.post("/v1/audio/speech", json={"input": "word " * 5})
    finally:
        box.configure(max_audio_minutes=None, max_body_mb=None, max_speech_characters=None)
    assert "max_audio_minutes" in error_of(long, 413)["message"]
    assert "max_body_mb" in error_of(large, 413)["message"]
    assert "max_speech_characters" in error_of(wordy, 400)["message"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("language", "klingon"), ("response_format", "xml"), ("temperature", "nan"), ("model", VOICE)],
)
def test_a_bad_field_of_a_transcription_is_named(box, name, value):
    assert error_of(post(box, wav(silence(1)), **{name: value}), 400)["param"] == name


@pytest.mark.parametrize(
    ("name", "value"),
    [("input", " "), ("voice", "nobody"), ("speed", 9), ("model", "whisper-tiny")],
)
def test_a_bad_field_of_a_speech_is_named(box, name, value):
    response = box.http.post("/v1/audio/speech", json={"input": "Hello"} | {name: value})
    assert error_of(response, 400)["param"] == name


def test_a_body_that_is_no_form_is_told_what_to_send(box):
    cut_off = {
        "content": b"--x\r\nContent-",
        "headers": {"content-type": "multipart/form-data; boundary=x"},
    }
    for request in ({"json": {"file": "a.wav"}}, cut_off):
        response = box.http.post("/v1/audio/transcriptions", **request)
        assert "curl -F" in error_of(response, 400)["message"]


def test_a_listener_who_hangs_up_stops_the_voice(box):
    body = {"input": "This goes on and on. " * 400, "response_format": "pcm"}
    with box.http.stream("POST", "/v1/audio/speech", json=body) as response:
        next(response.iter_bytes())
    eventually(lambda: not box.get("/requests"))
    assert said(box, "Hello.")


def test_without_models_the_remedy_is_given(daemon):
    assert "rockling pull whisper" in error_of(post(daemon, wav(silence(1))), 404)["message"]
    assert "engine install speech" in daemon.refuses("pull", "whisper-base")
