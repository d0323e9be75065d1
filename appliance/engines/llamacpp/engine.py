"""Continuous batching: each step advances the replies and reads a chunk of the shortest prompt."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.core.errors import Failure, RocklingError, UnsupportedError, prompt_too_long
from appliance.engines.llamacpp import prompt
from appliance.engines.llamacpp.batch_scheduler import BatchScheduler
from appliance.engines.llamacpp.batch_size import BatchSizer
from appliance.engines.llamacpp.job import GenerationJob
from appliance.engines.llamacpp.kv_cache import KvCache, identity
from appliance.engines.llamacpp.model import Chunk, LlamaModel
from appliance.engines.llamacpp.vision import Projector
from appliance.engines.llamacpp.vocabulary import Vocabulary
from appliance.engines.priority import JobRank
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.protocol import (
    Accepted,
    CacheLimits,
    EngineOutput,
    Failed,
    Finished,
    Generate,
    Load,
    Work,
)

if TYPE_CHECKING:
    from appliance.engines.llamacpp.grammar_compiler import GrammarCompiler


class LlamaCppEngine:
    def __init__(self, order: Load) -> None:
        self._load = order
        self._context = order.options.context
        self._model = LlamaModel(order.path, order.options)
        self._vocabulary = Vocabulary(self._model.vocab)
        self._cache = PromptCache(order.cache_bytes, Path(order.path), identity(order))
        self._sequences = KvCache(self._model, order.options.parallel, self._cache)
        self._roster = BatchScheduler(self._sequences, self._context)
        self._pace = BatchSizer(self._model.batch_size)
        self._drafts = order.options.drafting and self._sequences.can_rewind

    @property
    def busy(self) -> bool:
        return bool(self._roster.jobs)

    @property
    def ranks(self) -> dict[int, JobRank]:
        return {job.order.job: job.rank for job in self._roster.jobs}

    def tokenize(self, text: str, *, add_special: bool) -> list[int]:
        return self._vocabulary.encode(text, add_special=add_special)

    def detokenize(self, tokens: list[int]) -> str:
        self._vocabulary.check(tokens, "tokens")
        return self._vocabulary.decode(tokens)

    def piece(self, token: int) -> bytes:
        return self._vocabulary.piece(token)

    def submit(self, order: Work) -> Accepted:
        assert isinstance(order, Generate)
        if order.images:
            given = prompt.with_images(order, self._vocabulary, self._context, self._projector)
        else:
            given = prompt.of_text(order, self._vocabulary, self._context)
        length = len(given.tokens)
        if length >= self._context:
            raise prompt_too_long(str(length), self._context)
        self._vocabulary.check(order.logit_bias, "logit_bias")
        if order.adapter:
            self._model.load_adapter(order.adapter)
        form = self._forms.compile(order.grammar) if order.grammar else None
        limit = min(order.max_tokens, self._context - length)
        job = GenerationJob(order, given, limit, form, self._model, self._vocabulary)
        partings = prompt.partings(order, given.tokens, self._vocabulary)
        job.marks = self._sequences.expect(order.adapter, job.reusable, partings)
        self._roster.add(job)
        return Accepted(order.job, length, given.dropped)

    def cancel(self, job: int) -> None:
        for other in self._roster.jobs:
            if other.order.job == job:
                self._roster.remove(other)

    def step(self) -> list[EngineOutput]:
        reports: list[EngineOutput] = list(self._roster.admit())
        if reports:  # The daemon times a prompt from when it hears of its start.
            return reports
        jobs, began = self._roster.next_turn(), time.monotonic()
        self._model.use_adapter(jobs[0].order.adapter)
        reports += self._read_an_image(jobs)
        running = [job for job in jobs if job in self._roster.running]
        stride = self._may_stride(running)
        if batch := self._next_batch(running, self._pace.tokens(stride=stride)):
            reports += self._run(batch, stride=stride)
        self._roster.end_turn({jobs[0], *batch}, time.monotonic() - began)
        return reports

    def watch(self, has_orders: Callable[[], bool]) -> None:
        self._pace.has_orders = has_orders

    def allow(self, limits: CacheLimits) -> None:
        self._cache.allow(limits)

    def settle(self) -> None:
        self._sequences.save_all()
        self._cache.settle()

    def forget(self) -> None:
        self._sequences.forget()
        self._cache.forget()

    def close(self) -> None:
        self._cache.close(self._sequences.save_all)

    @cached_property
    def _forms(self) -> "GrammarCompiler":
        from appliance.engines.llamacpp.grammar_compiler import (
            GrammarCompiler,  # A plain chat goes without llguidance.
        )

        return GrammarCompiler(self._vocabulary)

    @cached_property
    def _projector(self) -> Projector:
        on_gpu = self._load.options.gpu_layers != 0
        for path in self._load.companions:
            if path.lower().endswith(".gguf"):
                return Projector(path, self._model, self._cache, on_gpu=on_gpu)
        raise UnsupportedError(
            "This model cannot see images. Use a vision model that has its mmproj file."
        )

    def _read_an_image(self, jobs: list[GenerationJob]) -> Iterator[Failed]:
        for job in jobs:
            if tile := job.tiles.get(job.done):
                sequence = self._roster.running[job]
                try:
                    self._projector.show(tile, sequence)
                    job.reach(len(sequence.tokens))
                except RocklingError as error:
                    yield self._abandon(job, error)
                return

    def _may_stride(self, jobs: list[GenerationJob]) -> bool:
        """It would hold up replies, and breaking it off would spoil a recurrent state."""
        replying = any(job.replying for job in jobs)
        return self._pace.may_stride and self._sequences.can_rewind and not replying

    def _next_batch(self, jobs: list[GenerationJob], room: int) -> dict[GenerationJob, Chunk]:
        batch = {}
        for job in sorted(jobs, key=lambda job: not job.replying):  # Replies before prompts.
            sequence = self._roster.running[job]
            if not (tokens := sequence.until_checkpoint(job.unread()[:room])):
                continue
            reaches_end = job.done + len(tokens) == len(job.tokens)
            first_logits = 0 if job.scores_prompt else len(tokens) - reaches_end
            # Beside other jobs a token is cheap already, and a draft would only hold them up.
            if self._drafts and reaches_end and len(jobs) == 1:
                tokens = tokens + job.draft(min(room - len(tokens), self._roster.spare_cells))
            batch[job] = Chunk(
                sequence.id, sequence.position, tokens, range(first_logits, len(tokens))
            )
            room -= len(tokens)
        return dict(sorted(batch.items(), key=lambda item: item[1].sequence))

    def _run(self, batch: dict[GenerationJob, Chunk], *, stride: bool) -> Iterator[EngineOutput]:
        chunks, began = list(batch.values()), time.monotonic()
        size = sum(len(chunk.tokens) for chunk in chunks)
        try:
            if not self._model.decode(chunks, self._pace.stride(size) if stride else None):
                self._pace.broke_off()
                return
        except RocklingError as error:
            yield from [self._abandon(job, error) for job in batch]
            return
        self._pace.learn(size, time.monotonic() - began)
        first_row = 0
        for job, chunk in batch.items():
            yield from self._advance(job, chunk, first_row)
            first_row += len(chunk.tokens)

    def _advance(self, job: GenerationJob, chunk: Chunk, first_row: int) -> list[EngineOutput]:
        reports: list[EngineOutput] = []
        try:
            reports += job.advance(chunk, first_row)
        except RocklingError as error:
            reports.append(Failed(job.order.job, Failure.of(error)))
        sequence = self._roster.running[job]
        sequence.extend(chunk.tokens)
        self._sequences.rewind(sequence, job.done)
        self._sequences.checkpoint(sequence)
        if reports and isinstance(reports[-1], Finished | Failed):
            self._roster.remove(job)
        return reports

    def _abandon(self, job: GenerationJob, error: RocklingError) -> Failed:
        self._sequences.discard(self._roster.running[job])
        self._roster.remove(job)
        return Failed(job.order.job, Failure.of(error))
