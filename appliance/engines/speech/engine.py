"""Runs a recogniser or a voice. Jobs take turns by their rank, a window or a sentence at a time."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from appliance.board import soc
from appliance.core.errors import BadModelError, RocklingError
from appliance.engines import protocol
from appliance.engines.priority import JobRank, pass_time, sort_key
from appliance.engines.speech import runtime


class SpeechJob(Protocol):
    rank: JobRank

    @property
    def has_work(self) -> bool:
        """False while it waits for more of its input."""

    def feed(self, data: bytes, *, last: bool) -> None: ...

    def step(self) -> list[protocol.EngineOutput]: ...


class SpeechEngine:
    def __init__(self, make_job: Callable[[Any], SpeechJob]) -> None:
        self._make_job = make_job
        self._jobs: dict[int, SpeechJob] = {}

    @property
    def busy(self) -> bool:
        return bool(self.ranks)

    @property
    def ranks(self) -> dict[int, JobRank]:
        """Nobody pauses for a job that only listens."""
        return {number: job.rank for number, job in self._jobs.items() if job.has_work}

    def open(self, command: protocol.Transcribe | protocol.Speak) -> protocol.Accepted:
        self._jobs[command.job] = self._make_job(command)
        return protocol.Accepted(command.job, 0)

    def feed(self, command: protocol.Feed) -> None:
        if job := self._jobs.pop(command.job, None):
            job.feed(command.data, last=command.last)
            self._jobs[command.job] = job  # Unless it has failed.

    def cancel(self, job: int) -> None:
        self._jobs.pop(job, None)

    def step(self) -> list[protocol.EngineOutput]:
        ranks, began = self.ranks, time.monotonic()
        number = min(ranks, key=lambda number: sort_key(ranks[number]))
        try:
            # Any news carries the workload with it, and so ends the other workers' pause.
            outputs = self._jobs[number].step() or [protocol.Accepted(number, 0)]
        except RocklingError as error:
            outputs = [protocol.Failed.of(number, error)]
        if isinstance(outputs[-1], protocol.LastOutput):
            del self._jobs[number]
        pass_time(ranks.values(), [ranks[number]], time.monotonic() - began)
        return outputs


def load(command: protocol.Load) -> SpeechEngine:
    runtime.activate(runtime.folder())
    path, threads = Path(command.path), command.options.threads
    cores = soc.big_cores(os.sched_getaffinity(0))
    if threads <= len(cores):
        os.sched_setaffinity(0, cores)
    open_model = _voice if command.task == "speak" else _recogniser
    try:
        return SpeechEngine(open_model(path, threads or soc.physical_count(cores)))
    except (RocklingError, ImportError):
        raise
    except Exception as error:  # ONNX Runtime's errors have nothing else in common.
        raise BadModelError(
            f"{path.name} cannot be loaded ({str(error)[-200:]}). Remove it, and pull it again."
        ) from None


def _voice(path: Path, threads: int) -> Callable[[protocol.Speak], SpeechJob]:
    from appliance.engines.speech.speaking import SpeakingJob
    from appliance.engines.speech.voice import Voice

    return partial(SpeakingJob, Voice(path, threads))


def _recogniser(path: Path, threads: int) -> Callable[[protocol.Transcribe], SpeechJob]:
    from appliance.engines.speech.listening import ListeningJob

    if path.suffix == ".onnx":
        from appliance.engines.speech.parakeet import Parakeet

        return partial(ListeningJob, Parakeet(path, threads))
    from appliance.engines.speech.whisper import Whisper

    return partial(ListeningJob, Whisper(path, threads))
