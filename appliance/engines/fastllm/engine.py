"""Jobs on fastllm, whose own thread runs them. This decides which it gets, and collects tokens."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from appliance.core.errors import RocklingError, storage_error
from appliance.core.events import Token
from appliance.engines import protocol
from appliance.engines.fastllm.model import FastllmModel
from appliance.engines.fastllm.shape import pages
from appliance.engines.fastllm.spec import token_budget
from appliance.engines.logprobs import scored
from appliance.engines.priority import JobRank, work_left
from appliance.engines.tokenization import TextEngine, prompt_tokens, reply_limit
from appliance.engines.vocabulary import HfVocabulary

_POLL_SECONDS = 0.01
# How late a token may be before fastllm is suspect, and how much later for each one to be read.
_GRACE_SECONDS = 10
_SLOWEST_READING_SECONDS = 0.5
# A preempted reply has to be read again, so that happens seldom, and only for far less work.
_MAX_PREEMPTIONS = 2
_PREEMPTION_RATIO = 4


@dataclass(eq=False)
class FastllmJob:
    command: protocol.Generate
    # The prompt and the reply so far.
    tokens: list[int]
    limit: int
    rank: JobRank
    generated: int = 0
    started: bool = False
    # Set while fastllm has the job.
    handle: int | None = None
    prefilling: bool = False
    preemptions: int = 0

    @property
    def adapter(self) -> protocol.Adapter | None:
        adapter = self.command.adapter
        return adapter if adapter and adapter.scale else None

    @property
    def most_tokens(self) -> int:
        return len(self.tokens) + self.limit - self.generated

    @property
    def preemptible(self) -> bool:
        """An abort takes effect only once the prompt has been read."""
        under_way = not self.prefilling and self.generated < self.limit
        return under_way and self.preemptions < _MAX_PREEMPTIONS


class FastllmEngine(TextEngine):
    _vocabulary: HfVocabulary

    def __init__(self, command: protocol.Load) -> None:
        # fastllm's own tokenizer refuses some models, and splits other models' text wrongly.
        self._vocabulary = HfVocabulary(Path(command.path).with_name("tokenizer.json"))
        self._model = FastllmModel(command, self._vocabulary.ends)
        self._options = command.options
        self._context = min(command.options.context, self._model.window)
        self._jobs: dict[int, FastllmJob] = {}
        # When fastllm owes its next token.
        self._due = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    @property
    def computing(self) -> bool:
        return bool(self._running)

    @property
    def ranks(self) -> dict[int, JobRank]:
        return {number: job.rank for number, job in self._jobs.items()}

    @property
    def _running(self) -> list[FastllmJob]:
        return [job for job in self._jobs.values() if job.handle is not None]

    @property
    def _waiting(self) -> list[FastllmJob]:
        waiting = (job for job in self._jobs.values() if job.handle is None)
        return sorted(waiting, key=lambda job: job.rank.score)

    def submit(self, command: protocol.Work) -> protocol.Accepted:
        assert isinstance(command, protocol.Generate)
        tokens, dropped = prompt_tokens(command, self._vocabulary, self._context)
        limit = reply_limit(command, len(tokens), self._context)
        rank = JobRank(command.priority, work_left(len(tokens), 0))
        self._jobs[command.job] = FastllmJob(command, tokens, limit, rank)
        return protocol.Accepted(command.job, len(tokens), dropped)

    def cancel(self, job: int) -> None:
        if (ended := self._jobs.pop(job, None)) and ended.handle is not None:
            self._model.abort(ended.handle)

    def step(self) -> list[protocol.EngineOutput]:
        began = time.monotonic()
        outputs = [*self._admit(), *self._collect()]
        for job in self._waiting:
            for other in self._running:
                job.rank.waited_for(other.rank, time.monotonic() - began)
        return outputs

    def rest(self) -> list[protocol.EngineOutput]:
        for job in self._running:
            if job.preemptible:
                self._preempt(job)
        return self._collect()

    def _admit(self) -> Iterator[protocol.EngineOutput]:
        for job in self._waiting:
            number = job.command.job
            if not job.limit:
                del self._jobs[number]
                yield from (protocol.Started(number, 0), protocol.Finished(number, "length"))
            elif self._make_room(job):
                try:
                    self._launch(job)
                except RocklingError as error:
                    del self._jobs[number]
                    yield protocol.Failed.of(number, error)
            else:
                return

    def _make_room(self, job: FastllmJob) -> bool:
        staying = sorted(self._running, key=lambda other: other.rank.score)
        leaving = []
        while not self._can_join(job, staying):
            other = staying.pop()
            overtaken = _PREEMPTION_RATIO * job.rank.size < other.rank.size
            if not (overtaken and other.preemptible):
                return False
            leaving.append(other)
        for other in leaving:
            self._preempt(other)
        return True

    def _can_join(self, job: FastllmJob, others: list[FastllmJob]) -> bool:
        together = [job, *others]
        # The older scheduler leaves out the logits of a batch.
        scored_alone = not pages(self._model.shape.model_type)
        return not others or (
            len(together) <= self._options.parallel
            and job.adapter == self._model.adapter
            and sum(each.most_tokens for each in together) <= token_budget(self._options)
            and not (scored_alone and any(each.command.logprobs is not None for each in together))
        )

    def _launch(self, job: FastllmJob) -> None:
        if job.adapter != self._model.adapter:
            self._model.adapt(job.adapter)
        job.handle = self._model.launch(job.command, job.tokens, job.limit - job.generated)
        job.prefilling = True
        job.rank.had_turn()
        self._due = max(self._due, time.monotonic() + _GRACE_SECONDS)
        self._due += _SLOWEST_READING_SECONDS * len(job.tokens)

    def _preempt(self, job: FastllmJob) -> None:
        assert job.handle is not None
        self._model.abort(job.handle)
        job.handle, job.preemptions = None, job.preemptions + 1
        job.rank.work = work_left(len(job.tokens), job.generated)

    def _collect(self) -> list[protocol.EngineOutput]:
        while not (outputs := [output for job in self._running for output in self._poll(job)]):
            time.sleep(_POLL_SECONDS)
            # Returning would tell the daemon that all is well. Silence leaves it to judge.
            if not self._running or time.monotonic() < self._due:
                return []
        unread = sum(len(job.tokens) for job in self._running if job.prefilling)
        self._due = time.monotonic() + _GRACE_SECONDS + _SLOWEST_READING_SECONDS * unread
        return outputs

    def _poll(self, job: FastllmJob) -> Iterator[protocol.EngineOutput]:
        model, number, handle = self._model, job.command.job, job.handle
        assert handle is not None
        # A fast model must not keep the worker from its commands.
        until = time.monotonic() + _POLL_SECONDS
        while model.can_fetch(handle) and time.monotonic() < until:
            if not job.started:
                job.started = True
                yield protocol.Started(number, model.cached_tokens(handle))
            token = model.fetch(handle, with_logits=job.command.logprobs is not None)
            if token is None:  # Only the count tells the end token from the limit.
                del self._jobs[number]
                yield protocol.Finished(number, "length" if job.generated == job.limit else "stop")
                return
            job.tokens.append(token)
            job.generated, job.prefilling = job.generated + 1, False
            job.rank.work = work_left(0, job.generated)
            yield protocol.Sampled(number, self._describe(token, job.command.logprobs))

    def _describe(self, token: int, alternatives: int | None) -> Token:
        if alternatives is None:
            return self._vocabulary.describe(token)
        return scored(token, self._model.logits, alternatives, self._vocabulary)


def load(command: protocol.Load) -> FastllmEngine:
    try:
        return FastllmEngine(command)
    except OSError as error:
        raise storage_error(error) from None
