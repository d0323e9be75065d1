"""Requests that hear or speak. Their input and their output are both passed on as they come."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from appliance.core.audio import AudioFormat, Hints, PcmFormat
from appliance.core.errors import RocklingError, UnsupportedError
from appliance.engines import protocol
from appliance.engines.tasks import SPEAK, TRANSCRIBE
from appliance.models.model import Model
from appliance.serving.recorder import Recorder
from appliance.serving.run import Runner
from appliance.serving.work import Work
from appliance.settings.appliance import Config
from appliance.workers.handle import Jobs
from appliance.workers.lease import Lease

Output = protocol.Heard | protocol.Transcribed | protocol.Spoken


@dataclass(eq=False)
class AudioWork(Work[Jobs]):
    """No input is read before a worker has taken the job, so another worker can still do it."""

    @abstractmethod
    def job(self, number: int) -> protocol.Job: ...

    @abstractmethod
    def pieces(self) -> AsyncIterator[bytes]: ...

    def record(self, recorder: Recorder) -> None:
        """The words alone, and never the sound."""
        self.stats.transcript = recorder.take(self.stats.id)

    async def start(self, lease: Lease, attempt: int) -> Jobs:
        jobs = lease.jobs(1)
        await jobs.send(self.job(jobs.ids[0]))
        await jobs.receive()
        self.stats.started = self.stats.age
        return jobs


@dataclass(eq=False)
class Transcription(AudioWork):
    task = TRANSCRIBE

    audio: AsyncIterator[bytes]
    hints: Hints
    # None for a file.
    pcm: PcmFormat | None = None
    _max_minutes: int = field(default=0, init=False)

    async def admit(self, model: Model, config: Config) -> None:
        self._max_minutes = config.max_audio_minutes
        if refusal := cannot_hear(model, self.hints):
            raise refusal

    def job(self, number: int) -> protocol.Job:
        priority = self.stats.priority
        return protocol.Transcribe(number, self.hints, self.pcm, self._max_minutes, priority)

    def pieces(self) -> AsyncIterator[bytes]:
        return self.audio


@dataclass(eq=False)
class Speech(AudioWork):
    task = SPEAK

    # As many at a time as are ready.
    sentences: AsyncIterator[list[str]]
    format: AudioFormat
    speaker: str | None = None
    speed: float = 1

    def job(self, number: int) -> protocol.Job:
        return protocol.Speak(number, self.speaker, self.speed, self.format, self.stats.priority)

    async def pieces(self) -> AsyncIterator[bytes]:
        async for sentences in self.sentences:
            if sentences:
                if self.stats.transcript:
                    self.stats.transcript.add("spoken", f"{' '.join(sentences)} ")
                yield "\n".join(sentences).encode(errors="ignore")


def cannot_hear(model: Model, hints: Hints) -> UnsupportedError | None:
    info = model.main_file.info
    if hints.language and hints.language not in info.languages:
        return UnsupportedError(
            f"{model.name} does not know the language {hints.language[:40]!r}. Name one of "
            f"{', '.join(info.languages)}, or choose another model.",
            param="language",
        )
    if hints.translate and not info.translates:
        return UnsupportedError(
            f"{model.name} cannot translate. Choose one that can, such as whisper-small.",
            param="model",
        )
    return None


@asynccontextmanager
async def streaming(runner: Runner, work: AudioWork) -> AsyncIterator[AsyncIterator[Output]]:
    """Entered once the model is loaded. An error in the input is raised among the outputs."""
    async with runner.run(work) as jobs:
        feeding = asyncio.create_task(_feed(jobs, work))
        try:
            yield _outputs(jobs, work)
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])  # Its source may be read again after this.


async def _feed(jobs: Jobs, work: AudioWork) -> None:
    [number] = jobs.ids
    try:
        async for piece in work.pieces():
            await jobs.send(protocol.Feed(number, piece))
        await jobs.send(protocol.Feed(number, b"", last=True))
    except RocklingError as error:
        jobs.end(error)


async def _outputs(jobs: Jobs, work: AudioWork) -> AsyncIterator[Output]:
    while True:
        for output in await jobs.receive():
            if isinstance(output, protocol.Heard) and work.stats.transcript:
                work.stats.transcript.add("heard", output.segment.text)
            if isinstance(output, Output):
                work.stats.first_token = work.stats.first_token or work.stats.age
                yield output
            if isinstance(output, protocol.LastOutput):
                return
