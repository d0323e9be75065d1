"""Continuous batching: each step advances the replies and reads a chunk of the shortest prompt."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from appliance.core.errors import RocklingError, UnsupportedError
from appliance.engines import protocol
from appliance.engines.interface import Interrupts
from appliance.engines.llamacpp import prompt
from appliance.engines.llamacpp.batch_scheduler import BatchScheduler
from appliance.engines.llamacpp.batch_size import BatchSizer
from appliance.engines.llamacpp.job import GenerationJob
from appliance.engines.llamacpp.kv_cache import KvCache, identity
from appliance.engines.llamacpp.model import Chunk, LlamaModel
from appliance.engines.llamacpp.step_watch import StepWatch
from appliance.engines.llamacpp.vision import Projector
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.priority import JobRank
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.protocol import EngineOutput
from appliance.engines.tokenization import TextEngine, reply_limit
from appliance.settings.model import NO_BACKEND


class LlamaCppEngine(TextEngine):
    _vocabulary: LlamaVocabulary

    def __init__(self, command: protocol.Load) -> None:
        self._load = command
        self._context = command.options.context
        self._model = LlamaModel(command.path, command.options)
        self._vocabulary = self._model.vocabulary
        self._cache = PromptCache(command.cache_bytes, Path(command.path), identity(command))
        self._kv_cache = KvCache(self._model, command.options.parallel, self._cache)
        self._scheduler = BatchScheduler(self._kv_cache, self._context)
        self._batch_sizer = BatchSizer(self._model.batch_size)
        self._watch = StepWatch(self._model.threads, command.options.backend)
        self._drafts = command.options.drafting and self._kv_cache.can_rewind

    @property
    def busy(self) -> bool:
        return bool(self._scheduler.jobs)

    @property
    def ranks(self) -> dict[int, JobRank]:
        return {job.command.job: job.rank for job in self._scheduler.jobs}

    def submit(self, command: protocol.Work) -> protocol.Accepted:
        assert isinstance(command, protocol.Generate)
        if command.images:
            given = prompt.with_images(command, self._vocabulary, self._context, self._projector)
        else:
            given = prompt.of_text(command, self._vocabulary, self._context)
        length = len(given.tokens)
        limit = reply_limit(command, length, self._context)
        self._vocabulary.check(command.logit_bias, "logit_bias")
        if command.adapter:
            self._model.load_adapter(command.adapter)
        job = GenerationJob(command, given, limit, self._model)
        branch_points = prompt.branch_points(command, given.tokens, self._vocabulary)
        job.marks = self._kv_cache.expect(command.adapter, job.reusable, branch_points)
        self._scheduler.add(job)
        return protocol.Accepted(command.job, length, given.dropped)

    def cancel(self, job: int) -> None:
        for other in self._scheduler.jobs:
            if other.command.job == job:
                self._end(other)  # A stop string ends a reply in this way too.

    def step(self) -> list[EngineOutput]:
        outputs: list[EngineOutput] = list(self._scheduler.admit())
        if outputs:  # The daemon times a prompt from when it hears of its start.
            return outputs
        jobs, began = self._scheduler.schedule(), self._watch.clock()
        self._model.use_adapter(jobs[0].command.adapter)
        outputs += self._prefill_image(jobs)
        running = [job for job in jobs if job in self._scheduler.running]
        room, long_step = self._size_step(running)
        if batch := self._next_batch(running, room):
            outputs += self._run(batch, long_step=long_step)
        self._scheduler.end_step({jobs[0], *batch}, self._watch.clock() - began)
        return outputs

    def watch(self, interrupts: Interrupts) -> None:
        self._watch.interrupts = interrupts

    def allow(self, limits: protocol.CacheLimits) -> None:
        self._cache.allow(limits)

    def settle(self) -> None:
        self._kv_cache.save_all()
        self._cache.settle()

    def forget(self) -> None:
        self._kv_cache.forget()
        self._cache.forget()

    def close(self) -> None:
        self._cache.close(self._kv_cache.save_all)

    @cached_property
    def _projector(self) -> Projector:
        on_gpu = self._load.options.gpu_layers != 0
        for path in self._load.companions:
            if path.lower().endswith(".gguf"):
                return Projector(path, self._model, self._cache, on_gpu=on_gpu)
        raise UnsupportedError(
            "This model cannot see images. Use a vision model that has its mmproj file."
        )

    def _prefill_image(self, jobs: list[GenerationJob]) -> Iterator[protocol.Failed]:
        for job in jobs:
            if tile := job.tiles.get(job.computed):
                sequence = self._scheduler.running[job]
                try:
                    self._projector.show(tile, sequence)
                    job.set_computed(len(sequence.tokens))
                except RocklingError as error:
                    yield self._fail(job, error)
                return

    def _size_step(self, jobs: list[GenerationJob]) -> tuple[int, bool]:
        """Its most tokens, and whether it is a long one, which a command aborts."""
        only_reads = not any(job.decoding for job in jobs)
        is_watched = self._watch.interrupts is not None
        may_last = only_reads and is_watched and self._batch_sizer.may_take_long_step
        long_step = may_last and self._kv_cache.can_rewind  # An abort spoils a recurrent state.
        if may_last and self._load.options.backend != NO_BACKEND:
            return self._model.batch_size, long_step  # It leaves smaller batches to the CPU.
        return self._batch_sizer.tokens(long_step=long_step), long_step

    def _next_batch(self, jobs: list[GenerationJob], room: int) -> dict[GenerationJob, Chunk]:
        batch = {}
        for job in sorted(jobs, key=lambda job: not job.decoding):  # Replies before prompts.
            sequence = self._scheduler.running[job]
            if not (tokens := sequence.until_checkpoint(job.unread()[:room])):
                continue
            reaches_end = job.computed + len(tokens) == len(job.tokens)
            last = len(tokens) - 1
            # Beside other jobs a token is cheap already, and a draft would only hold them up.
            if self._drafts and reaches_end and len(jobs) == 1:
                spare = min(room - len(tokens), self._scheduler.spare_cells)
                tokens = tokens + job.draft(spare, self._cache.history)
            needed = range(last, len(tokens)) if reaches_end else ()
            logits = range(len(tokens)) if job.scores_prompt else needed
            batch[job] = Chunk(sequence.id, sequence.position, tokens, logits)
            room -= len(tokens)
        return dict(sorted(batch.items(), key=lambda item: item[1].sequence))

    def _run(self, batch: dict[GenerationJob, Chunk], *, long_step: bool) -> Iterator[EngineOutput]:
        chunks, began = list(batch.values()), self._watch.clock()
        size = sum(len(chunk.tokens) for chunk in chunks)
        seconds = self._batch_sizer.abortable_seconds(size) if long_step else 0
        # Replies alone make so short a step that watching it would only slow them.
        should_abort = None if all(job.decoding for job in batch) else self._watch.begin(seconds)
        try:
            if not self._model.decode(chunks, should_abort):
                self._batch_sizer.note_abort()
                return
        except RocklingError as error:
            yield from [self._fail(job, error) for job in batch]
            return
        self._batch_sizer.learn(size, self._watch.clock() - began)
        first_row = 0
        for job, chunk in batch.items():
            yield from self._advance(job, chunk, first_row)
            first_row += len(chunk.tokens)

    def _advance(self, job: GenerationJob, chunk: Chunk, first_row: int) -> list[EngineOutput]:
        outputs: list[EngineOutput] = []
        try:
            outputs += job.advance(chunk, first_row)
        except RocklingError as error:
            outputs.append(protocol.Failed.of(job.command.job, error))
        sequence = self._scheduler.running[job]
        sequence.extend(chunk.tokens)
        self._kv_cache.rewind(sequence, job.computed)
        self._kv_cache.checkpoint(sequence)
        if outputs and isinstance(outputs[-1], protocol.Finished | protocol.Failed):
            self._end(job)
        return outputs

    def _end(self, job: GenerationJob) -> None:
        self._scheduler.remove(job)
        if self._drafts and job.is_routine:
            self._cache.note_reply(job.tokens[: job.prompt_length], job.tokens[job.prompt_length :])

    def _fail(self, job: GenerationJob, error: RocklingError) -> protocol.Failed:
        self._kv_cache.discard(self._scheduler.running[job])
        self._scheduler.remove(job)
        return protocol.Failed.of(job.command.job, error)
