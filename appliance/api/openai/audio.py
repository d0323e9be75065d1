"""/v1/audio: transcriptions, translations, speech, and Open WebUI's two listings."""

import asyncio
import base64
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Literal

from litestar import get, post
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.encoding import EVENT_STREAM, Json, data_event
from appliance.api.errors import openai_error, public_error
from appliance.api.forms import Form, read_form
from appliance.api.http_request import HttpRequest
from appliance.api.openai import transcripts
from appliance.api.options import keep_alive_seconds
from appliance.api.replies import UNBUFFERED
from appliance.core.audio import Hints
from appliance.core.errors import InvalidRequestError
from appliance.engines.protocol import Spoken
from appliance.serving import audio_models
from appliance.serving.audio import AudioWork, Output, Speech, Transcription, streaming
from appliance.serving.sentences import Sentences

_MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
# A guess at a file's work, for its place in the queue.
_BYTES_PER_TOKEN = 300


class TranscriptionForm(Struct):
    model: str = ""
    language: str | None = None
    prompt: str = ""
    temperature: Annotated[float, Meta(ge=0, le=1)] = 0
    response_format: transcripts.Format = "json"
    stream: bool = False
    keep_alive: str | None = None
    keywords: list[str] = []
    languages: list[str] = []
    timestamp_granularities: list[Literal["word", "segment"]] = []

    @property
    def timestamps(self) -> Literal["none", "segment", "word"]:
        if self.response_format not in transcripts.TIMED:
            return "none"
        return "word" if "word" in self.timestamp_granularities else "segment"


class VoiceId(Struct):
    id: str


class SpeechBody(Struct):
    input: str
    model: str = ""
    voice: str | VoiceId = ""
    speed: Annotated[float, Meta(ge=0.25, le=4)] = 1
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    keep_alive: str | float | None = None


@post(["/v1/audio/transcriptions", "/audio/transcriptions"], status_code=200)
async def transcribe(request: HttpRequest) -> ASGIApp:
    return await _transcribe(request, translate=False)


@post(["/v1/audio/translations", "/audio/translations"], status_code=200)
async def translate(request: HttpRequest) -> ASGIApp:
    return await _transcribe(request, translate=True)


@post(["/v1/audio/speech", "/audio/speech"], status_code=200)
async def speak(request: HttpRequest) -> ASGIApp:
    body, services = await request.decode(SpeechBody), request.services
    if not body.input.strip():
        raise InvalidRequestError("`input` is empty. Send the text to speak.", param="input")
    cutter = Sentences(services.config.current.max_speech_characters)
    sentences = await asyncio.to_thread(cutter.add, body.input, last=True)
    named = body.voice if isinstance(body.voice, str) else body.voice.id
    voice = audio_models.voice_for(services.library, body.model, named)

    async def all_at_once() -> AsyncIterator[list[str]]:
        yield sentences

    work = Speech(
        voice.model,
        request.stats,
        all_at_once(),
        body.response_format,
        voice.speaker,
        body.speed,
        keep_alive=keep_alive_seconds(body.keep_alive),
    )
    if body.stream_format == "sse":
        usage = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0)
        done = data_event({"type": "speech.audio.done", "usage": usage})
        return _stream(request, work, EVENT_STREAM, _audio_event, done)
    return _stream(request, work, _MEDIA_TYPES[body.response_format], _audio)


@get(["/v1/audio/models", "/audio/models"])
async def list_audio_models(request: HttpRequest) -> Json:
    library = request.services.library
    models = audio_models.usable(library, "speech") + audio_models.usable(library, "transcription")
    return {"models": [{"id": model.name, "kind": model.role} for model in models]}


@get(["/v1/audio/voices", "/audio/voices"])
async def list_voices(request: HttpRequest) -> Json:
    models = audio_models.usable(request.services.library, "speech")
    voices = [
        {"id": name, "name": name, "language": info.languages[0], "speakers": info.speakers}
        for name, info in ((model.name, model.main_file.info) for model in models)
    ]
    return {"voices": voices}


async def _transcribe(http: HttpRequest, *, translate: bool) -> ASGIApp:
    form = await read_form(http)
    if not form.file:
        fault = "is required" if form.file is None else "is empty"
        raise InvalidRequestError(f"`file` {fault}. Send a recording in it.", param="file")
    body = _fields_of(form)
    only_language = body.languages[0] if len(body.languages) == 1 else None
    hints = Hints(
        language=audio_models.language_code(body.language or only_language),
        translate=translate,
        prompt=", ".join(filter(None, [*body.keywords, body.prompt])),
        names=() if translate else http.services.house.names,
        temperature=body.temperature,
        timestamps=body.timestamps,
    )
    work = Transcription(
        audio_models.recogniser_for(http.services.library, body.model, hints),
        http.stats,
        form.take_file(),
        hints,
        keep_alive=keep_alive_seconds(body.keep_alive),
        unread=sum(map(len, form.file)) // _BYTES_PER_TOKEN,
    )
    transcript = transcripts.Transcript(hints)
    if body.stream:
        return _stream(http, work, EVENT_STREAM, transcript.event)
    async with http.tracked(), streaming(http.services.inference, work) as outputs:
        async for output in outputs:
            transcript.add(output)
    content, media_type = transcript.whole(body.response_format)
    return ASGIResponse(body=content, media_type=media_type)


def _fields_of(form: Form) -> TranscriptionForm:
    lists = ("keywords", "languages", "timestamp_granularities")
    given = {name: form.texts(name) for name in TranscriptionForm.__struct_fields__}
    document = {name: it if name in lists else it[-1] for name, it in given.items() if it}
    return convert(document, TranscriptionForm)


def _audio(output: Output) -> bytes:
    assert isinstance(output, Spoken)
    return output.audio


def _audio_event(output: Output) -> bytes:
    audio = base64.b64encode(_audio(output)).decode()
    return data_event({"type": "speech.audio.delta", "audio": audio})


def _stream(
    http: HttpRequest,
    work: AudioWork,
    media_type: str,
    encode: Callable[[Output], bytes],
    ending: bytes = b"",
) -> ASGIApp:
    """Its status waits for the first output, so that a refusal is a plain error."""

    async def respond(_scope: Scope, _receive: Receive, send: Send) -> None:
        has_begun, last = False, ending
        try:
            async with http.tracked(), streaming(http.services.inference, work) as outputs:
                async for output in outputs:
                    if not has_begun:
                        has_begun = True
                        headers = [(b"content-type", media_type.encode()), *UNBUFFERED]
                        await send(
                            {"type": "http.response.start", "status": 200, "headers": headers}
                        )
                    body = encode(output)
                    await send({"type": "http.response.body", "body": body, "more_body": True})
        except Exception as error:
            if not has_begun:
                raise
            last = data_event(openai_error(public_error(http, error)))
            if media_type != EVENT_STREAM:
                return  # Sound has no place for an error, so the connection is cut short.
        await send({"type": "http.response.body", "body": last, "more_body": False})

    return respond
