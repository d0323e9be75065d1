"""Embedding and reranking. Jobs take turns by their rank, a batch at a time."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from appliance.core.errors import ContextLengthError, InvalidRequestError, RocklingError
from appliance.engines import protocol
from appliance.engines.interface import Interrupts
from appliance.engines.llamacpp.embedding.inputs import EncoderInput, InputBuilder
from appliance.engines.llamacpp.embedding.model import EncoderModel, Span
from appliance.engines.llamacpp.embedding.weights import Floats
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.priority import JobRank, pass_time, sort_key, tokens_in, work_left
from appliance.engines.tokenization import TextEngine

_CHARACTERS_PER_STEP = 100_000
# This sequence is kept for the one input that is being read over several batches.
_LONG = 0


@dataclass(eq=False)
class EmbeddingJob:
    command: protocol.Embed | protocol.Rerank
    rank: JobRank
    prepare: Callable[[str], EncoderInput]
    # Each text becomes an input, and then an output.
    texts: deque[str]
    inputs: deque[EncoderInput] = field(default_factory=deque)
    outputs: list[Floats] = field(default_factory=list)
    tokens: int = 0

    def update_rank(self) -> None:
        unread = tokens_in(self.texts) + sum(len(each.tokens) for each in self.inputs)
        self.rank.work = work_left(unread, 0)


class EmbeddingEngine(TextEngine):
    def __init__(self, command: protocol.Load) -> None:
        self._model = EncoderModel(command)
        self._vocabulary = LlamaVocabulary(self._model.weights.handle)
        self._inputs = InputBuilder(self._model.weights, self._vocabulary, self._model.window)
        self._jobs: list[EmbeddingJob] = []
        self._long_job: EmbeddingJob | None = None
        self._long_position = 0

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    @property
    def ranks(self) -> dict[int, JobRank]:
        return {job.command.job: job.rank for job in self._jobs}

    def tokenize(self, text: str, *, add_special: bool) -> list[int]:
        tokens = self._inputs.plain(text)
        return [*self._inputs.opening, *tokens, *self._inputs.closing] if add_special else tokens

    def submit(self, command: protocol.Work) -> protocol.Accepted:
        assert not isinstance(command, protocol.Generate)
        if isinstance(command, protocol.Rerank):
            texts, prepare = command.documents, self._inputs.pairs_with(command.query)
        else:
            self._check_dimensions(command.dimensions)
            texts, prepare = command.texts, partial(self._inputs.single, truncate=command.truncate)
        job = EmbeddingJob(command, JobRank(command.priority, 0), prepare, deque(texts))
        accepted = self._prepare_some(job)
        job.update_rank()
        self._jobs.append(job)
        return accepted

    def cancel(self, job: int) -> None:
        for cancelled in [other for other in self._jobs if other.command.job == job]:
            self._drop(cancelled)

    def step(self) -> list[protocol.EngineOutput]:
        job, began = self._next_job(), self._model.watch.clock()
        outputs = self._advance(job)
        job.update_rank()
        pass_time(self.ranks.values(), [job.rank], self._model.watch.clock() - began)
        return outputs

    def watch(self, interrupts: Interrupts) -> None:
        self._model.watch.interrupts = interrupts

    def _next_job(self) -> EmbeddingJob:
        """Only one long input is under way at a time, which bounds the KV memory."""
        job = min(self._jobs, key=lambda job: sort_key(job.rank))
        return self._long_job if self._long_job and self._is_at_long_input(job) else job

    def _is_at_long_input(self, job: EmbeddingJob) -> bool:
        return bool(job.inputs) and len(job.inputs[0].tokens) > self._model.batch_size

    def _advance(self, job: EmbeddingJob) -> list[protocol.EngineOutput]:
        try:
            # All texts are checked before any is computed, so that a refusal wastes no work.
            if job.texts:
                return [self._prepare_some(job)]
            if spans := self._next_batch(job):
                job.outputs += self._model.read(spans)
        except RocklingError as error:
            self._drop(job)
            return [protocol.Failed.of(job.command.job, error)]
        if job.inputs:
            return []
        self._drop(job)
        return [self._result(job)]

    def _check_dimensions(self, dimensions: int | None) -> None:
        if dimensions is not None and not 0 < dimensions <= self._model.width:
            raise InvalidRequestError(
                f"`dimensions` is {dimensions}, but this model's vectors have {self._model.width}. "
                f"Ask for 1 to {self._model.width}, or leave it out.",
                param="dimensions",
            )

    def _prepare_some(self, job: EmbeddingJob) -> protocol.Accepted:
        """Tokenise a step's worth of texts, and give the count so far."""
        characters = 0
        while job.texts and characters < _CHARACTERS_PER_STEP:
            text = job.texts.popleft()
            prepared = job.prepare(text)
            if (length := len(prepared.tokens)) > self._model.window:
                raise ContextLengthError(
                    f"Input {len(job.inputs)} has {length} tokens, and this model's maximum "
                    f"context length is {self._model.window} tokens. Split the text, or allow "
                    "`truncate`.",
                    param="input",
                )
            job.inputs.append(prepared)
            job.tokens += length
            characters += len(text)
        return protocol.Accepted(job.command.job, job.tokens)

    def _next_batch(self, job: EmbeddingJob) -> list[Span]:
        room = self._model.batch_size
        if self._is_at_long_input(job):
            return self._next_of_long_input(job)
        spans: list[Span] = []
        for sequence in range(_LONG + 1, self._model.sequences):
            if not job.inputs or (length := len(job.inputs[0].tokens)) > room:
                break
            spans.append(Span(sequence, job.inputs.popleft(), 0, length))
            room -= length
        return spans

    def _next_of_long_input(self, job: EmbeddingJob) -> list[Span]:
        start, end = self._long_position, len(job.inputs[0].tokens)
        if self._model.reads_in_parts and end - start > self._model.batch_size:
            self._long_job, self._long_position = job, start + self._model.batch_size
            return [Span(_LONG, job.inputs[0], start, self._long_position)]
        self._long_job, self._long_position = None, 0
        return [Span(_LONG, job.inputs.popleft(), start, end)]

    def _drop(self, job: EmbeddingJob) -> None:
        self._jobs.remove(job)
        if job is self._long_job:
            self._model.forget(_LONG)
            self._long_job, self._long_position = None, 0

    def _result(self, job: EmbeddingJob) -> protocol.Embedded | protocol.Ranked:
        if isinstance(job.command, protocol.Rerank):
            scores = [self._model.score(output) for output in job.outputs]
            return protocol.Ranked(job.command.job, scores)
        cut = (output[: job.command.dimensions] for output in job.outputs)
        units = (vector / (np.linalg.norm(vector) or 1) for vector in cut)
        vectors = [vector.astype("<f4").tobytes() for vector in units]
        return protocol.Embedded(job.command.job, vectors)
