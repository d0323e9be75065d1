"""Continuous batching: each step advances every reply by a token and reads a chunk of prompt."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

from appliance.engines.llamacpp import prompt
from appliance.engines.llamacpp.grammar import Forms
from appliance.engines.llamacpp.job import Job
from appliance.engines.llamacpp.model import Chunk, Model
from appliance.engines.llamacpp.sequences import Sequence, Sequences
from appliance.engines.llamacpp.vision import Projector
from appliance.engines.llamacpp.vocabulary import Vocabulary
from appliance.engines.prefix_cache import PrefixCache, common_length
from appliance.engines.protocol import (
    Accepted,
    Failed,
    Finished,
    Generate,
    Load,
    Report,
    Started,
    Work,
)
from appliance.errors import Failure, RocklingError, UnsupportedError, prompt_too_long

# A job waits for another to read their common prefix, if that spares it this many tokens.
_WORTH_WAITING_FOR = 32
# A job starts beside others only with this much room to spare, or it would soon be swapped out.
_HEADROOM = 64


class LlamaCppEngine:
    def __init__(self, order: Load) -> None:
        self._load = order
        self._context = order.options.context
        self._model = Model(order.path, order.options)
        self._vocabulary = Vocabulary(self._model.vocab)
        self._cache = PrefixCache(order.cache_bytes)
        self._sequences = Sequences(self._model, order.options.parallel, self._cache)
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Sequence] = {}  # The oldest comes first.
        self._steps = 0

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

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
        self._waiting.append(Job(order, given, limit, form, self._model, self._vocabulary))
        return Accepted(order.job, length, given.dropped)

    def cancel(self, job: int) -> None:
        self._waiting = deque(other for other in self._waiting if other.order.job != job)
        for running in [other for other in self._running if other.order.job == job]:
            self._stop(running)

    def step(self) -> list[Report]:
        self._swap_out_until_all_fit()
        reports: list[Report] = list(self._admit())
        if reports:  # The daemon times a prompt from when it hears of its start.
            return reports
        jobs = self._take_turn()
        reports += self._read_an_image(jobs)
        if batch := self._next_batch([job for job in jobs if job in self._running]):
            reports += self._run(batch)
        return reports

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self._vocabulary)

    @cached_property
    def _projector(self) -> Projector:
        on_gpu = self._load.options.gpu_layers != 0
        for path in self._load.companions:
            if path.lower().endswith(".gguf"):
                return Projector(path, self._model, self._cache, on_gpu=on_gpu)
        raise UnsupportedError(
            "This model cannot see images. Use a vision model that has its mmproj file."
        )

    @property
    def _cells_needed(self) -> int:
        return sum(len(job.tokens) for job in self._running)

    def _swap_out_until_all_fit(self) -> None:
        """When the KV memory fills, the youngest job steps back, to resume from the cache."""
        while self._cells_needed > self._context:
            youngest = next(reversed(self._running))
            self._stop(youngest)
            self._waiting.appendleft(youngest)
        unread = sum(len(job.tokens) - len(held.tokens) for job, held in self._running.items())
        if self._sequences.cells_used + unread > self._context:
            self._sequences.evict_idle()

    def _admit(self) -> Iterator[Started]:
        while self._waiting and self._may_start(self._waiting[0]):
            job = self._waiting.popleft()
            # The last token always goes through the model, for its logits.
            reusable = [] if job.scores_prompt else job.tokens[:-1]
            sequence = self._running[job] = self._sequences.acquire(job.order.adapter, reusable)
            if not job.started:
                job.started = True
                yield Started(job.order.job, len(sequence.tokens))

    def _may_start(self, job: Job) -> bool:
        if not self._running:
            return True
        if not self._sequences.any_free:
            return False
        if self._cells_needed + len(job.tokens) + _HEADROOM > self._context:
            return False
        return all(
            common_length(job.tokens, other.tokens) - len(sequence.tokens) < _WORTH_WAITING_FOR
            for other, sequence in self._running.items()
            if other.order.adapter == job.order.adapter
        )

    def _take_turn(self) -> list[Job]:
        """The jobs of this step. A batch has one adapter, so different ones take turns."""
        adapters = list(dict.fromkeys(job.order.adapter for job in self._running))
        adapter = adapters[self._steps % len(adapters)]
        self._model.use_adapter(adapter)
        self._steps += 1
        return [job for job in self._running if job.order.adapter == adapter]

    def _read_an_image(self, jobs: list[Job]) -> Iterator[Failed]:
        for job in jobs:
            sequence = self._running[job]
            if tile := job.tiles.get(len(sequence.tokens)):
                try:
                    self._projector.show(tile, sequence)
                except RocklingError as error:
                    yield self._abandon(job, error)
                return

    def _next_batch(self, jobs: list[Job]) -> dict[Job, Chunk]:
        batch, room = {}, self._model.batch_size
        for job in sorted(jobs, key=lambda job: not job.written):  # Replies before prompts.
            sequence = self._running[job]
            done = len(sequence.tokens)
            if tokens := job.unread(done)[:room]:
                reaches_end = done + len(tokens) == len(job.tokens)
                outputs = len(tokens) if job.scores_prompt else int(reaches_end)
                batch[job] = Chunk(sequence.id, sequence.position, tokens, outputs)
                room -= len(tokens)
        return dict(sorted(batch.items(), key=lambda item: item[1].sequence))

    def _run(self, batch: dict[Job, Chunk]) -> Iterator[Report]:
        try:
            self._model.decode(list(batch.values()))
        except RocklingError as error:
            yield from [self._abandon(job, error) for job in batch]
            return
        first_row = 0
        for job, chunk in batch.items():
            yield from self._advance(job, chunk, first_row)
            first_row += len(chunk.tokens)

    def _advance(self, job: Job, chunk: Chunk, first_row: int) -> Iterator[Report]:
        sequence = self._running[job]
        sequence.extend(chunk.tokens)
        try:
            for report in job.advance(chunk, first_row, len(sequence.tokens)):
                if isinstance(report, Finished):
                    self._stop(job)
                yield report
        except RocklingError as error:
            self._stop(job)
            yield Failed(job.order.job, Failure.of(error))

    def _stop(self, job: Job) -> None:
        self._sequences.release(self._running.pop(job))

    def _abandon(self, job: Job, error: RocklingError) -> Failed:
        self._sequences.discard(self._running.pop(job))
        return Failed(job.order.job, Failure.of(error))
