"""One client's requests, translated into `Transcription` and `Speech`."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import NoReturn

from msgspec import Struct
from wyoming.asr import Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Event
from wyoming.ping import Pong
from wyoming.tts import SynthesizeStopped

from appliance.core.audio import Hints, PcmFormat
from appliance.core.errors import InvalidRequestError, RocklingError
from appliance.engines.protocol import Heard, Spoken, Transcribed
from appliance.services import Services
from appliance.serving import audio_models
from appliance.serving.audio import AudioWork, Output, Speech, Transcription, streaming
from appliance.serving.tracker import RequestStats
from appliance.wyoming.connection import Connection, data_of
from appliance.wyoming.description import describe
from appliance.wyoming.script import Script

# Home Assistant sends 10 ms at a time, which is too little to wake a worker for.
_SECONDS_PER_FEED = 0.03
_BYTES_PER_CHUNK = 2**14


class _Transcribe(Struct):
    name: str | None = None
    language: str | None = None
    transcript_names: list[str] | None = None
    transcript_terms: list[str] | None = None


class _Voice(Struct):
    name: str | None = None
    language: str | None = None
    speaker: str | None = None


class _Synthesize(Struct):
    voice: _Voice | None = None


class _Ping(Struct):
    text: str | None = None


@dataclass
class Session:
    _services: Services
    _connection: Connection
    _address: str

    async def serve(self) -> NoReturn:
        """Ends with an error, if only that the client has hung up. Unknown events are ignored."""
        wanted = _Transcribe()
        while True:
            event = await self._connection.receive()
            match event.type:
                case "describe":
                    await self._connection.send(describe(self._services.library))
                case "ping":
                    await self._connection.send(Pong(data_of(event, _Ping).text))
                case "transcribe":
                    wanted = data_of(event, _Transcribe)
                case "audio-start" | "audio-chunk":
                    await self._transcribe(wanted, event)
                    wanted = _Transcribe()
                case "synthesize":
                    await self._speak(event)
                case "synthesize-start":
                    await self._speak(event)
                    await self._connection.send(SynthesizeStopped())

    async def _transcribe(self, wanted: _Transcribe, first: Event) -> None:
        services, pcm = self._services, data_of(first, PcmFormat)
        given = [*(wanted.transcript_names or ()), *(wanted.transcript_terms or ())]
        hints = Hints(
            language=audio_models.language_code(wanted.language),
            names=tuple(dict.fromkeys([*given, *services.house.names])),
        )
        with self._choosing("transcribe", wanted.name) as stats:
            model = audio_models.recogniser_for(services.library, wanted.name or "", hints)
        work = Transcription(model, stats, self._audio(first, pcm), hints, pcm)
        text, language = "", hints.language
        async with self._running(work) as outputs:
            self._prepare_answer(hints.language)
            async for output in outputs:
                if isinstance(output, Heard):
                    text += output.segment.text
                elif isinstance(output, Transcribed):
                    language = output.language
        await self._connection.send(Transcript(text.strip(), language=language))

    def _prepare_answer(self, language: str | None) -> None:
        """The models that will answer can load while the person is still speaking."""
        library, preloader = self._services.library, self._services.preloader
        if agent := library.models.get(self._services.house.model) or library.active:
            preloader.expect(agent)
        if audio_models.usable(library, "speech"):
            voice = audio_models.voice_for(library, "", "", language)
            preloader.expect(library.resolve(voice.model))

    async def _audio(self, event: Event, pcm: PcmFormat) -> AsyncIterator[bytes]:
        held, enough = b"", _SECONDS_PER_FEED * pcm.bytes_per_second
        while event.type != "audio-stop":
            if event.type == "audio-chunk":
                if data_of(event, PcmFormat) != pcm:
                    raise InvalidRequestError("The audio changed its format. Keep to one.")
                held += event.payload or b""
            if len(held) >= enough:
                yield held
                held = b""
            event = await self._connection.receive()
        yield held

    async def _speak(self, first: Event) -> None:
        services, voice = self._services, self._voice(first)
        script = Script(self._connection, services.config.current.max_speech_characters)
        if first.type == "synthesize":
            await script.add(first, last=True)
        else:
            services.preloader.expect(services.library.resolve(voice.model))
        has_begun = False
        while await script.has_passage() or not has_begun:  # A client needs sound even for nothing.
            stats = self._stats("synthesize")
            work = Speech(voice.model, stats, script.passage(), "raw", voice.speaker)
            async with self._running(work) as outputs:
                async for output in outputs:
                    assert isinstance(output, Spoken)
                    if not has_begun:
                        has_begun = True
                        await self._connection.send(AudioStart(output.rate, 2, 1))
                    await self._play(output)
        await self._connection.send(AudioStop())

    def _voice(self, request: Event) -> audio_models.Voice:
        library, wanted = self._services.library, data_of(request, _Synthesize).voice or _Voice()
        with self._choosing("synthesize", wanted.name):
            voice = audio_models.voice_for(library, "", wanted.name or "", wanted.language)
            if wanted.speaker:
                return audio_models.voice_for(library, voice.model, wanted.speaker)
            return voice

    async def _play(self, spoken: Spoken) -> None:
        for start in range(0, len(spoken.audio), _BYTES_PER_CHUNK):
            part = spoken.audio[start : start + _BYTES_PER_CHUNK]
            await self._connection.send(AudioChunk(spoken.rate, 2, 1, part))

    def _stats(self, request: str) -> RequestStats:
        return RequestStats(secrets.token_hex(12), f"wyoming:{request}", self._address, "Wyoming")

    @contextmanager
    def _choosing(self, request: str, name: str | None) -> Iterator[RequestStats]:
        """Home Assistant shows no reason for a refusal, so Activity has to."""
        (stats := self._stats(request)).asks_for(name)
        try:
            yield stats
        except RocklingError as error:
            self._services.activity.add_turned_away(stats, error)
            raise

    @asynccontextmanager
    async def _running(self, work: AudioWork) -> AsyncIterator[AsyncIterator[Output]]:
        services = self._services
        async with services.tracker.track(work.stats), streaming(services.inference, work) as it:
            yield it
