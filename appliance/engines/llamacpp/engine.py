"""Continuous batching: each step advances every reply by a token and reads a chunk of prompt."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from appliance.engines.llamacpp.grammar import Form, Forms
from appliance.engines.llamacpp.model import Chunk, Model
from appliance.engines.llamacpp.sampler import Sampler, scored
from appliance.engines.llamacpp.sequences import Sequence, Sequences
from appliance.engines.llamacpp.vocabulary import Vocabulary
from appliance.engines.prefix_cache import PrefixCache, common_length
from appliance.engines.protocol import (
    Accepted,
    Echoed,
    Failed,
    Finished,
    Generate,
    Load,
    Report,
    Sampled,
    Started,
    Work,
)
from appliance.errors import Failure, InvalidRequestError, RocklingError, prompt_too_long
from appliance.events import Token

# A job waits for another to read their common prefix, if that spares it this many tokens.
_WORTH_WAITING_FOR = 32
# A job starts beside others only with this much room to spare, or it would soon be swapped out.
_HEADROOM = 64


@dataclass(eq=False)
class Job:
    order: Generate
    sampler: Sampler
    form: Form | None
    # The prompt and the reply so far.
    tokens: list[int]
    prompt_length: int
    limit: int
    started: bool = False
    echoed: list[Token] = field(default_factory=list)

    @property
    def written(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def scores_prompt(self) -> bool:
        return self.order.echo and self.order.logprobs is not None and not self.written

    def unread(self, position: int) -> list[int]:
        """What the next step may take, given that `position` tokens have been read."""
        sampling, tokens = self.order.sampling, self.tokens[position:]
        # Rounding depends on the batch. Asked again, a prompt is cached up to its last token, so
        # a reply that is meant to be repeatable reads that token alone the first time too.
        repeatable = sampling.seed != -1 or not sampling.temperature
        return tokens[:-1] if repeatable and len(tokens) > 1 else tokens


class LlamaCppEngine:
    def __init__(self, order: Load) -> None:
        self._context = order.options.context
        self._model = Model(order.path, order.options)
        self._vocabulary = Vocabulary(self._model.vocab)
        cache = PrefixCache(order.cache_bytes)
        self._sequences = Sequences(self._model, order.options.parallel, cache)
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
        prompt = self._prompt_tokens(order.prompt)
        if len(prompt) >= self._context:
            raise prompt_too_long(str(len(prompt)), self._context)
        self._vocabulary.check(order.logit_bias, "logit_bias")
        if order.adapter:
            self._model.load_adapter(order.adapter)
        limit = min(order.max_tokens, self._context - len(prompt))
        sampler = Sampler(order, prompt, limit, self._vocabulary)
        form = self._forms.compile(order.grammar) if order.grammar else None
        self._waiting.append(Job(order, sampler, form, prompt, len(prompt), limit))
        return Accepted(order.job, len(prompt))

    def cancel(self, job: int) -> None:
        self._waiting = deque(other for other in self._waiting if other.order.job != job)
        for running in [other for other in self._running if other.order.job == job]:
            self._stop(running)

    def step(self) -> list[Report]:
        self._swap_out_until_all_fit()
        reports: list[Report] = list(self._admit())
        batch = self._next_batch()
        try:
            self._model.decode(list(batch.values()))
        except RocklingError as error:
            for job in batch:
                self._sequences.discard(self._running.pop(job))
                reports.append(Failed(job.order.job, Failure.of(error)))
            return reports
        first_row = 0
        for job, chunk in batch.items():
            try:
                reports += self._advance(job, chunk, first_row)
            except RocklingError as error:
                self._stop(job)
                reports.append(Failed(job.order.job, Failure.of(error)))
            first_row += len(chunk.tokens)
        return reports

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self._vocabulary)

    def _prompt_tokens(self, prompt: str | list[int]) -> list[int]:
        tokens = self.tokenize(prompt, add_special=True) if isinstance(prompt, str) else prompt
        self._vocabulary.check(tokens, "prompt")
        if not tokens and self._vocabulary.bos < 0:
            raise InvalidRequestError(
                "This model needs a prompt that is not empty.", param="prompt"
            )
        return tokens or [self._vocabulary.bos]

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

    def _next_batch(self) -> dict[Job, Chunk]:
        # A batch has one adapter, so different ones take turns.
        adapters = list(dict.fromkeys(job.order.adapter for job in self._running))
        adapter = adapters[self._steps % len(adapters)]
        self._model.use_adapter(adapter)
        self._steps += 1

        batch, room = {}, self._model.batch_size
        jobs = [job for job in self._running if job.order.adapter == adapter]
        for job in sorted(jobs, key=lambda job: not job.written):  # Replies before prompts.
            sequence = self._running[job]
            position = len(sequence.tokens)
            if tokens := job.unread(position)[:room]:
                reaches_end = position + len(tokens) == len(job.tokens)
                outputs = len(tokens) if job.scores_prompt else int(reaches_end)
                batch[job] = Chunk(sequence.id, position, tokens, outputs)
                room -= len(tokens)
        return dict(sorted(batch.items(), key=lambda item: item[1].sequence))

    def _advance(self, job: Job, chunk: Chunk, first_row: int) -> Iterator[Report]:
        sequence, order = self._running[job], job.order
        sequence.tokens += chunk.tokens
        if job.scores_prompt:
            self._score_prompt(job, chunk, first_row)
        if len(sequence.tokens) < len(job.tokens):
            return
        if order.echo and not job.written:
            yield Echoed(order.job, self._vocabulary.decode(job.tokens), job.echoed)
        if job.limit:
            row = first_row + len(chunk.tokens) - 1
            if form := job.form:
                token = job.sampler.sample_within(form, self._model.logits(row))
            else:
                token = job.sampler.sample(self._model, row)
            if token in self._vocabulary.ends and (not form or form.may_end):
                self._stop(job)
                yield Finished(order.job, "stop")
                return
            job.tokens.append(token)
            yield Sampled(order.job, self._describe(token, row, order.logprobs))
            if form:
                form.advance(token)
                if form.complete:
                    self._stop(job)
                    yield Finished(order.job, "stop")
                    return
        if job.written == job.limit:
            self._stop(job)
            yield Finished(order.job, "length")

    def _score_prompt(self, job: Job, chunk: Chunk, first_row: int) -> None:
        if chunk.position == 0:  # Nothing predicts the first token.
            job.echoed = [self._describe(job.tokens[0], first_row, None)]
        following = job.tokens[chunk.position + 1 :][: len(chunk.tokens)]
        for row, token in enumerate(following, first_row):
            job.echoed.append(self._describe(token, row, job.order.logprobs))

    def _describe(self, token: int, row: int, alternatives: int | None) -> Token:
        if alternatives is None:
            return Token(self.piece(token), token in self._vocabulary.controls)
        return scored(token, self._model.logits(row), alternatives, self._vocabulary)

    def _stop(self, job: Job) -> None:
        self._sequences.release(self._running.pop(job))
